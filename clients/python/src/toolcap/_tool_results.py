"""MCP tool results for calls that did not run, with the same text as the TypeScript guard and the proxy."""

import math
from typing import Any

from ._capacity import append_rule_message, format_capacity_note, format_limit, quote_name
from ._decision import Decision, Reason
from ._errors import ToolcapError

_LARGER_UNITS = (("day", 86_400), ("hour", 3600), ("minute", 60))


def build_refusal_result(decision: Decision) -> dict[str, Any]:
    refusal = {
        "reason": f"REASON_{decision.reason.name}",
        "rule": decision.rule,
        "retryAfterMs": decision.retry_after_ms,
        "limit": decision.limit,
        **({} if decision.remaining is None else {"remaining": decision.remaining}),
        "degraded": decision.degraded,
        "waitsForSlot": decision.waits_for_slot,
    }
    result = _build_not_run_result(append_rule_message(_format_cause(decision), decision))
    return {**result, "_meta": {"toolcap/refusal": refusal}}


def build_failure_result(error: Exception) -> dict[str, Any]:
    # Only the message of a `ToolcapError` is known to contain no secret.
    cause = f" ({error})" if isinstance(error, ToolcapError) else ""
    return _build_not_run_result(
        f"its rate limit could not be checked{cause}. Waiting will not help, so tell the user."
    )


def _build_not_run_result(reason: str) -> dict[str, Any]:
    content = [{"type": "text", "text": f"The tool did not run: {reason}"}]
    return {"resultType": "complete", "isError": True, "content": content}


def _format_duration(duration_ms: int) -> str:
    """Rounds `duration_ms` up, in the largest unit that keeps the rounding error within 10%."""
    total_seconds = math.ceil(duration_ms / 1000)
    name, seconds = next((unit for unit in _LARGER_UNITS if total_seconds >= 10 * unit[1]), ("second", 1))
    unit_count = math.ceil(total_seconds / seconds)
    return f"{unit_count} {name}{'' if unit_count == 1 else 's'}"


def _format_cause(decision: Decision) -> str:
    limit_name = f"the rate limit {quote_name(decision.rule)}"
    capacity_note = format_capacity_note(decision)
    # `retry_after_ms` is omitted: it is the time until a lease expires, and a slot is usually free sooner.
    if decision.waits_for_slot:
        cause = "has too few free slots for it" if capacity_note else "permits no more concurrent calls"
        return (
            f"{limit_name} {cause}.{capacity_note} "
            "Try again when a running call has finished, which may be at any moment."
        )
    retry_advice = f"Try again in {_format_duration(decision.retry_after_ms)}"
    match decision.reason:
        case Reason.STORE_UNAVAILABLE:
            return f"its rate limit could not be checked. {retry_advice}."
        case Reason.INVALID_ARGUMENT:
            return f"{limit_name} cannot count it."
        case Reason.BLOCKED:
            advice = retry_advice if decision.retry_after_ms else "Do not try again"
            return f"an operator has blocked it. {advice}."
        case Reason.OVER_LIMIT if capacity_note:
            return (
                f"the call exceeds the remaining capacity.{capacity_note} "
                f"{retry_advice} for a call of this size."
            )
        case Reason.OVER_LIMIT:
            return f"{limit_name} has been reached. {retry_advice}."
    if decision.limit > 0:
        return (
            f"{limit_name} permits at most {format_limit(decision)}, and the call needs more."
            f"{capacity_note} Waiting will not help a call of this size."
        )
    cause = f"{limit_name} does not permit it" if decision.rule else "no rule permits it"
    return f"{cause}. Waiting will not help, so do not try again."
