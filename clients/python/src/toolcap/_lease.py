from collections.abc import Awaitable, Callable, Mapping
from time import monotonic
from typing import Any

from ._decision import Decision
from ._errors import ToolcapError
from ._requests import build_refund_request, set_costs, set_traceparent
from ._runtimes import Runtime
from .v1.limiter_pb2 import SettleRequest, ShouldAllowRequest

# With 3 renewals per lease, two can fail before the lease expires.
_RENEWALS_PER_LEASE = 3
_RENEWAL_RETRY_DELAY_SECONDS = 0.5


class Lease:
    """The value that `run` yields. The `with` block uses it to report its actual costs."""

    def __init__(self, request: ShouldAllowRequest, decision: Decision) -> None:
        self.decision = decision
        self.lost = False
        """Becomes True if the lease could not be renewed. Another call may then take the slot."""
        self._request = request
        self._settlement = SettleRequest(receipt=decision.receipt)

    def report(self, *, cost: int | None = None, amounts: Mapping[str, int] | None = None) -> None:
        """Sets the actual costs for the settlement. It overwrites only the values that are passed.

        An invalid value raises `ToolcapError` and changes nothing, so the settlement still releases the slot.
        """
        merged_settlement = SettleRequest()
        merged_settlement.CopyFrom(self._settlement)
        set_costs(merged_settlement, cost, amounts)
        self._settlement = merged_settlement

    def refund(self) -> None:
        """Sets the cost and every reserved amount to 0 for the settlement."""
        self._settlement = build_refund_request(self.decision.receipt, self._request)


class ActiveLease(Lease):
    """A `Lease` with the renewal methods that only the client calls."""

    def __init__(self, request: ShouldAllowRequest, decision: Decision, runtime: Runtime[Any]) -> None:
        super().__init__(request, decision)
        self._runtime = runtime
        self._stop_waiter = runtime.create_waiter()
        self._is_stopped = False

    async def run_renewal_loop(self, renew_lease: Callable[[str, float], Awaitable[bool]]) -> None:
        """Renews the lease until it is lost or `stop_renewal` is called.

        `renew_lease(receipt, max_timeout)` must return or raise within `max_timeout` seconds.
        """
        lease_duration = self.decision.renew_within_ms / 1000
        interval = lease_duration / _RENEWALS_PER_LEASE
        expires_at = monotonic() + lease_duration
        # A replayed decision can be up to 60 seconds old.
        delay = 0 if self.decision.replayed else interval
        while True:
            await self._runtime.wait_for_waiter(self._stop_waiter, delay)
            requested_at = monotonic()
            if self._is_stopped or requested_at >= expires_at:
                break
            try:
                if not await renew_lease(self.decision.receipt, expires_at - requested_at):
                    break
                delay, expires_at = interval, requested_at + lease_duration
            except ToolcapError:
                delay = min(interval, _RENEWAL_RETRY_DELAY_SECONDS, expires_at - monotonic())
        self.lost = not self._is_stopped

    def stop_renewal(self) -> SettleRequest:
        """Stops the renewal loop and returns the settlement to send."""
        self._is_stopped = True
        self._runtime.wake_waiters([self._stop_waiter])
        set_traceparent(self._settlement, self._request.traceparent)
        return self._settlement
