from dataclasses import dataclass
from enum import IntEnum

from ._errors import ToolcapError
from ._headers import build_rate_limit_headers
from .v1 import limiter_pb2 as pb


class Reason(IntEnum):
    """Why a call was allowed or refused."""

    UNSPECIFIED = pb.REASON_UNSPECIFIED
    WITHIN_LIMITS = pb.REASON_WITHIN_LIMITS
    NO_RULE = pb.REASON_NO_RULE
    OVER_LIMIT = pb.REASON_OVER_LIMIT
    NEVER_FITS = pb.REASON_NEVER_FITS
    STORE_UNAVAILABLE = pb.REASON_STORE_UNAVAILABLE
    BLOCKED = pb.REASON_BLOCKED
    INVALID_ARGUMENT = pb.REASON_INVALID_ARGUMENT

    @classmethod
    def _missing_(cls, value: object) -> "Reason":
        """Maps a reason that a newer server added to UNSPECIFIED."""
        return cls.UNSPECIFIED


@dataclass(frozen=True, slots=True)
class RuleStatus:
    """The result of one rule for a call."""

    name: str
    allowed: bool
    shadow: bool
    limit: int
    remaining: int | None
    retry_after_ms: int
    reset_after_ms: int
    window_ms: int
    exact_remaining: str | None = None
    """For a rule with `decimals`: `remaining` before it is rounded down."""
    counts_usd_micros: bool = False
    """Whether `limit` and `remaining` are millionths of a US dollar."""


class Decision:
    """The response to a call. It is truthy if the call is allowed."""

    __slots__ = ("_response", "cause")

    def __init__(self, response: pb.ShouldAllowResponse, cause: ToolcapError | None = None) -> None:
        self._response = response
        self.cause = cause
        """The error that made the client create a degraded decision. None if the server decided."""

    def __bool__(self) -> bool:
        return self._response.allowed

    def __repr__(self) -> str:
        return (
            f"Decision(allowed={self.allowed}, reason={self.reason.name}, rule={self.rule!r}, "
            f"remaining={self.remaining}, retry_after_ms={self.retry_after_ms}, degraded={self.degraded})"
        )

    @property
    def allowed(self) -> bool:
        return self._response.allowed

    @property
    def reason(self) -> Reason:
        return Reason(self._response.reason)

    @property
    def retry_after_ms(self) -> int:
        """The time until a retry can succeed. 0 if the call is allowed or can never succeed."""
        return self._response.retry_after_ms

    @property
    def rule(self) -> str:
        """The name of the deciding rule, which `limit`, `remaining` and `reset_after_ms` describe."""
        return self._response.rule

    @property
    def limit(self) -> int:
        return self._response.limit

    @property
    def remaining(self) -> int | None:
        """The remaining capacity after this call. None if unknown or if no rule matches."""
        return _get_remaining(self._response)

    @property
    def reset_after_ms(self) -> int:
        """The time until the allowance is fully replenished."""
        return self._response.reset_after_ms

    @property
    def rules(self) -> list[RuleStatus]:
        """The status of every matching rule, in the order of the rules file."""
        return [
            RuleStatus(
                name=rule.name,
                allowed=rule.allowed,
                shadow=rule.shadow,
                limit=rule.limit,
                remaining=_get_remaining(rule),
                retry_after_ms=rule.retry_after_ms,
                reset_after_ms=rule.reset_after_ms,
                window_ms=rule.window_ms,
                exact_remaining=rule.exact_remaining or None,
                counts_usd_micros=rule.counts_usd_micros,
            )
            for rule in self._response.rules
        ]

    @property
    def degraded(self) -> bool:
        """Whether the decision was made without the store."""
        return self._response.degraded

    @property
    def replayed(self) -> bool:
        """Whether this is the stored decision of an earlier call with the same `request_id`."""
        return self._response.replayed

    @property
    def receipt(self) -> str:
        """Set on an allowed call that set `reserve` or matched a concurrency rule. Keep it secret."""
        return self._response.receipt

    @property
    def renew_within_ms(self) -> int:
        """The time until a slot or the receipt expires, unless it is renewed."""
        return self._response.renew_within_ms

    @property
    def cost_recorded(self) -> bool:
        """Whether a postpaid rule has recorded the cost of this refused call."""
        return self._response.cost_recorded

    @property
    def waits_for_slot(self) -> bool:
        """Whether a concurrency rule refused the call, so a slot may be free before `retry_after_ms`."""
        return self._response.waits_for_slot

    @property
    def message(self) -> str:
        """For a refusal: the `message` of the refusing rules, for a model or a person. May be empty."""
        return self._response.message

    def headers(self) -> dict[str, str]:
        """Returns `retry-after`, `ratelimit-policy` and `ratelimit`. Omits a header that has no value."""
        return build_rate_limit_headers(self._response)


def _get_remaining(message: pb.ShouldAllowResponse | pb.RuleStatus) -> int | None:
    return message.remaining if message.HasField("remaining") else None
