import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any, Literal, Self, Unpack

from grpc import StatusCode

from ._backoff import Backoff
from ._batcher import Batcher, StreamConfig
from ._connection import Connection, Tls
from ._decision import Decision
from ._errors import Failure, RefusedError, create_invalid_argument_error
from ._fork_handlers import open_clients
from ._lease import ActiveLease, Lease
from ._pending_request import PendingRequest
from ._requests import CallOptions, build_call_request, build_refund_request, set_costs, set_traceparent
from ._runtimes import AsyncioRuntime, Runtime, poll_until, wait_for_rpc
from ._settler import Settler
from ._sleep_registry import SleepRegistry
from ._validation import validate_receipt, validate_timeout
from .v1 import limiter_pb2 as pb

DEFAULT_TIMEOUT_SECONDS = 1.0
DEFAULT_MAX_WAIT_SECONDS = 30.0
_UNREACHABLE_RETRY_AFTER_MS = 1000

_PendingCall = PendingRequest[pb.ShouldAllowRequest, pb.ShouldAllowResponse]


class AsyncClient:
    """The toolcap client for asyncio. Share one instance, because it batches concurrent calls.

    It connects to `address` (HOST:PORT or unix:PATH) on the first call. `timeout` is the maximum time to wait
    for each response, in seconds. `on_unreachable` sets whether calls are refused or allowed when the server
    does not respond.
    """

    _runtime: Runtime[Any] = AsyncioRuntime()

    def __init__(
        self,
        address: str,
        *,
        token: str | None = None,
        tls: Tls | bool = False,
        timeout: float = DEFAULT_TIMEOUT_SECONDS,
        on_unreachable: Literal["refuse", "allow"] = "refuse",
    ) -> None:
        if on_unreachable not in ("refuse", "allow"):
            raise create_invalid_argument_error('on_unreachable must be "refuse" or "allow"')
        self._timeout = validate_timeout(timeout)
        self._should_allow_when_unreachable = on_unreachable == "allow"
        self._connection_args = (address, token, tls)
        self._reset_state()
        open_clients.add(self)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.close()

    async def should_allow(
        self, caller: str, tool: str, *, timeout: float | None = None, **options: Unpack[CallOptions]
    ) -> Decision:
        """Returns the decision for a call. It is degraded if the server does not respond in time."""
        return self._build_decision(
            await self._submit_call(build_call_request(caller, tool, **options), timeout)
        )

    async def wait_until_allowed(
        self,
        caller: str,
        tool: str,
        *,
        max_wait: float = DEFAULT_MAX_WAIT_SECONDS,
        timeout: float | None = None,
        **options: Unpack[CallOptions],
    ) -> Decision:
        """Retries a refused call after its `retry_after_ms`, or sooner when it waits for a slot.

        Returns the last refusal as soon as no retry can succeed within `max_wait` seconds.
        """
        return await self._retry_until_allowed(build_call_request(caller, tool, **options), max_wait, timeout)

    @asynccontextmanager
    async def run(
        self,
        caller: str,
        tool: str,
        *,
        max_wait: float = 0,
        timeout: float | None = None,
        **options: Unpack[CallOptions],
    ) -> AsyncIterator[Lease]:
        """Runs the `with` block if the call is allowed, renews its lease, and settles when the block exits.

        Raises `RefusedError` if the call is refused. `reserve` defaults to True.
        """
        options.setdefault("reserve", True)
        request = build_call_request(caller, tool, **options)
        if request.dry_run:
            raise create_invalid_argument_error(
                "dry_run must not be set for run, because the work would not be charged"
            )
        run_token = object()
        self._active_runs.add(run_token)
        try:
            decision = await self._retry_until_allowed(request, max_wait, timeout)
            if not decision:
                raise RefusedError(decision)
            lease = ActiveLease(request, decision, self._runtime)
            if not decision.receipt:
                yield lease
                return
            try:
                self._runtime.spawn_task(lease.run_renewal_loop(self._renew_lease))
                yield lease
            finally:
                # A child that was forked inside the block does not settle: the parent still uses the slot.
                if run_token in self._active_runs:
                    await self._settler.settle_run(lease.stop_renewal(), self._resolve_timeout(timeout))
        finally:
            self._active_runs.discard(run_token)

    async def settle(
        self,
        receipt: str,
        *,
        cost: int | None = None,
        amounts: Mapping[str, int] | None = None,
        traceparent: str | None = None,
        timeout: float | None = None,
    ) -> bool:
        """Releases a call's slots and replaces its estimated costs with `cost` and `amounts`.

        Returns False if `receipt` is unknown, expired or already settled. After an error with the code
        UNAVAILABLE, the client retries in the background. Calling `settle` again is also safe.
        """
        settlement = pb.SettleRequest(receipt=validate_receipt(receipt))
        set_costs(settlement, cost, amounts)
        set_traceparent(settlement, traceparent)
        return await self._settler.send_settlement(settlement, self._resolve_timeout(timeout))

    async def renew(self, receipt: str, *, timeout: float | None = None) -> bool:
        """Restarts the leases of `receipt` and its slots. Returns False if they have expired."""
        rpc_future = self._connection.start_renewal(validate_receipt(receipt), self._resolve_timeout(timeout))
        return bool((await wait_for_rpc(self._runtime, rpc_future)).applied)

    async def close(self) -> None:
        """Stops accepting calls, waits for in-flight calls, runs and settlements, and disconnects.

        Failed settlements are retried for at most 5 more seconds.
        """
        self._call_batcher.stop_accepting()
        self._sleep_registry.cancel_all()
        await poll_until(self._runtime, lambda: self._call_batcher.is_drained() and not self._active_runs)
        await self._settler.flush_settlements(self._call_batcher.has_in_flight_requests)
        self._call_batcher.close()
        self._settler.close()
        open_clients.discard(self)
        self._connection.close()

    def _reset_state(self) -> None:
        self._connection = Connection(*self._connection_args)
        self._call_batcher: Batcher[pb.ShouldAllowRequest, pb.ShouldAllowResponse] = Batcher(
            self._connection,
            self._runtime,
            StreamConfig(
                "ShouldAllowStream",
                pb.ShouldAllowBatchRequest,
                pb.ShouldAllowBatchResponse,
                is_retryable=lambda request: bool(request.request_id),
                on_late_response=self._settle_abandoned_call,
            ),
        )
        self._settler = Settler(self._connection, self._runtime, self._timeout)
        self._active_runs: set[object] = set()
        self._sleep_registry = SleepRegistry(self._runtime)

    def _prepare_for_fork(self) -> None:
        self._settler.retry_queue.pause_attempts()
        with (
            self._call_batcher.pause_if_idle() as is_call_batcher_idle,
            self._settler.batcher.pause_if_idle() as is_settlement_batcher_idle,
        ):
            if is_call_batcher_idle and is_settlement_batcher_idle:
                self._connection.disconnect()

    def _resume_after_fork(self) -> None:
        self._settler.retry_queue.resume_attempts()

    def _resolve_timeout(self, timeout: float | None) -> float:
        return self._timeout if timeout is None else validate_timeout(timeout)

    async def _submit_call(self, request: pb.ShouldAllowRequest, timeout: float | None) -> _PendingCall:
        pending: _PendingCall = PendingRequest(
            request, self._resolve_timeout(timeout), self._runtime.create_waiter()
        )
        self._call_batcher.submit_request(pending)
        try:
            await self._runtime.wait_for_waiter(pending.waiter)
        except (asyncio.CancelledError, KeyboardInterrupt):
            self._call_batcher.abandon_request(pending)
            raise
        return pending

    def _build_decision(self, pending: _PendingCall) -> Decision:
        if pending.response is not None:
            return Decision(pending.response)
        cause = pending.create_error()
        if cause.code is not StatusCode.UNAVAILABLE:
            raise cause
        degraded_response = pb.ShouldAllowResponse(
            allowed=self._should_allow_when_unreachable,
            reason=pb.REASON_STORE_UNAVAILABLE,
            retry_after_ms=0 if self._should_allow_when_unreachable else _UNREACHABLE_RETRY_AFTER_MS,
            degraded=True,
        )
        return Decision(degraded_response, cause)

    async def _retry_until_allowed(
        self, request: pb.ShouldAllowRequest, max_wait: float, timeout: float | None
    ) -> Decision:
        backoff = Backoff(request, max_wait)
        while True:
            pending = await self._submit_call(request, timeout)
            decision = self._build_decision(pending)
            delay = backoff.compute_next_delay(decision, is_delivered=pending.is_delivered)
            if delay is None:
                return decision
            await self._sleep_registry.sleep(delay)

    async def _renew_lease(self, receipt: str, max_timeout: float) -> bool:
        return await self.renew(receipt, timeout=min(self._timeout, max_timeout))

    def _settle_abandoned_call(
        self,
        request: pb.ShouldAllowRequest,
        response: pb.ShouldAllowResponse,
        caller_failure: Failure,
        call_reference: str,
    ) -> None:
        """Undoes a late decision. The charge stays if a degraded decision allowed the call."""
        was_allowed = self._should_allow_when_unreachable and caller_failure.code is StatusCode.UNAVAILABLE
        if not response.allowed or request.dry_run or (was_allowed and not response.receipt):
            return
        receipts = [call_reference]
        # Unlike the reference, a receipt is valid on every replica. But a retry with `request_id` may be
        # using it.
        if response.receipt and not request.request_id:
            receipts.append(response.receipt)
        for receipt in receipts:
            self._settler.retry_queue.add_settlement(
                pb.SettleRequest(receipt=receipt) if was_allowed else build_refund_request(receipt, request)
            )
