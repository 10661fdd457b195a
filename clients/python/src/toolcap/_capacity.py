"""The text that HTTP and MCP refusals share."""

import json

from ._decision import Decision, RuleStatus

_MAX_LISTED_RULES = 3
_MICROS_PER_DOLLAR = 1_000_000


def get_refusing_rules(decision: Decision) -> list[RuleStatus]:
    return [rule for rule in decision.rules if not rule.allowed and not rule.shadow]


def quote_name(name: str) -> str:
    return json.dumps(name, ensure_ascii=False)


def append_rule_message(text: str, decision: Decision) -> str:
    return f"{text} {decision.message}" if decision.message else text


def format_limit(decision: Decision) -> str:
    deciding_rule = next((rule for rule in decision.rules if rule.name == decision.rule), None)
    return _format_units(deciding_rule, decision.limit)


def format_capacity_note(decision: Decision) -> str:
    """Describes the remaining capacity of the refusing rules, after a space. Empty if they have none."""
    rules = sorted(get_refusing_rules(decision), key=lambda rule: rule.remaining or 0)
    if not any(map(_has_capacity, rules)):
        return ""
    clauses = " and ".join(
        f"{quote_name(rule.name)} has {_format_remaining(rule)}" for rule in rules[:_MAX_LISTED_RULES]
    )
    # One exhausted rule refuses a call of any size.
    advice = ", so a smaller call would pass now" if all(map(_has_capacity, rules)) else ""
    return f" {clauses}{advice}."


def _has_capacity(rule: RuleStatus) -> bool:
    return float(rule.exact_remaining or rule.remaining or 0) > 0


def _format_remaining(rule: RuleStatus) -> str:
    remaining = "?" if rule.remaining is None else _format_units(rule, rule.remaining)
    return f"{rule.exact_remaining or remaining} of {_format_units(rule, rule.limit)} remaining"


def _format_units(rule: RuleStatus | None, units: int) -> str:
    if not (rule and rule.counts_usd_micros):
        return str(units)
    dollars, micros = divmod(units, _MICROS_PER_DOLLAR)
    fraction = f"{micros:06}".rstrip("0")
    return f"${dollars:,}.{fraction:0<2}"
