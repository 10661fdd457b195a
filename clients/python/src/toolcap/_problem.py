"""The RFC 9457 response body of a refused HTTP request, as the server's forward-auth API sends it."""

import math

from ._capacity import append_rule_message, format_capacity_note, get_refusing_rules
from ._decision import Decision, Reason

_TYPE_PREFIX = "https://iana.org/assignments/http-problem-types#"


def build_malformed_problem(detail: str) -> dict[str, object]:
    return {"title": "The call is malformed", "detail": detail}


def build_refusal_problem(decision: Decision) -> dict[str, object]:
    detail = append_rule_message(_format_detail(decision), decision)
    problem: dict[str, object]
    if decision.reason is Reason.STORE_UNAVAILABLE:
        problem = {
            "type": f"{_TYPE_PREFIX}temporary-reduced-capacity",
            "title": "The rate limit store is unavailable",
            "detail": detail,
        }
    else:
        problem = {
            "type": f"{_TYPE_PREFIX}quota-exceeded",
            "title": "The call was refused",
            "detail": detail,
            "violated-policies": [rule.name for rule in get_refusing_rules(decision)],
        }
    return {**problem, "reason": f"REASON_{decision.reason.name}", "retryAfterMs": decision.retry_after_ms}


def _format_detail(decision: Decision) -> str:
    rule, capacity_note = decision.rule, format_capacity_note(decision)
    retry_hint = f"Retry in {math.ceil(decision.retry_after_ms / 1000)} s."
    match decision.reason:
        case Reason.NO_RULE:
            return "No rule allows this call."
        case Reason.BLOCKED:
            advice = retry_hint if decision.retry_after_ms else "Do not retry."
            return f"An operator has blocked this call. {advice}"
        case Reason.INVALID_ARGUMENT:
            return f'The rule "{rule}" cannot count this call.'
        case Reason.NEVER_FITS:
            return f'This call can never pass the rule "{rule}". Do not retry.{capacity_note}'
        case Reason.STORE_UNAVAILABLE:
            return f"The limit cannot be checked now. {retry_hint}"
        case _:
            return f'This call is over the limit of the rule "{rule}". {retry_hint}{capacity_note}'
