import asyncio
from collections.abc import Callable
from typing import Any

from grpc import StatusCode

from ._batcher import Batcher, StreamConfig
from ._connection import Connection
from ._errors import CLIENT_CLOSED, Failure, ToolcapError
from ._pending_request import PendingRequest
from ._runtimes import Runtime, poll_until
from ._settlement_queue import PendingSettlement, SettlementQueue, report_rejection
from .v1 import limiter_pb2 as pb

_FLUSH_TIMEOUT_SECONDS = 5.0
# After a brief failure, `run` still returns with its slot released.
_RUN_RETRY_WAIT_SECONDS = 1.0


class Settler:
    """Sends settlements, and queues for a retry each one that gets no response."""

    def __init__(self, connection: Connection, runtime: Runtime[Any], timeout: float) -> None:
        self.batcher: Batcher[pb.SettleRequest, pb.SettleResponse] = Batcher(
            connection, runtime, StreamConfig("SettleStream", pb.SettleBatchRequest, pb.SettleBatchResponse)
        )
        self.retry_queue = SettlementQueue(self.batcher, timeout)
        self._runtime = runtime
        self._first_attempts: set[PendingSettlement] = set()
        self._is_accepting = True

    async def send_settlement(self, settlement: pb.SettleRequest, timeout: float) -> bool:
        """Returns or raises the outcome of the first attempt."""
        pending: PendingSettlement = PendingRequest(settlement, timeout, self._runtime.create_waiter())
        # Register before reading `_is_accepting`, so that a flush on another thread cannot miss it.
        self._first_attempts.add(pending)
        try:
            if not self._is_accepting:
                raise ToolcapError(*CLIENT_CLOSED)
            self.batcher.submit_request(pending)
            await self._runtime.wait_for_waiter(pending.waiter)
            if pending.response is not None:
                self.retry_queue.remove_receipt(settlement.receipt)
                return pending.response.applied
            error = pending.create_error()
            if error.code is StatusCode.UNAVAILABLE:
                self.retry_queue.add_settlement(settlement, pending.failure)
            raise error
        except (asyncio.CancelledError, KeyboardInterrupt):
            # A cancellation ends only the caller's wait, because nothing else releases the slot.
            self.retry_queue.add_settlement(settlement)
            raise
        finally:
            self._first_attempts.discard(pending)

    async def settle_run(self, settlement: pb.SettleRequest, timeout: float) -> None:
        """Raises no `ToolcapError`, so that a failed settlement does not replace the result of the work."""
        try:
            await self.send_settlement(settlement, timeout)
        except ToolcapError as error:
            if error.code is not StatusCode.UNAVAILABLE:
                report_rejection(1, Failure(error.code, error.message))
            await poll_until(
                self._runtime,
                lambda: not self.retry_queue.has_receipt(settlement.receipt),
                _RUN_RETRY_WAIT_SECONDS,
            )

    async def flush_settlements(self, has_in_flight_calls: Callable[[], bool]) -> None:
        """Stops accepting settlements, and waits for first attempts.

        Then waits at most `_FLUSH_TIMEOUT_SECONDS` until the retry queue is empty and `has_in_flight_calls`
        returns False: a late decision may carry a receipt.
        """
        self._is_accepting = False
        await poll_until(self._runtime, lambda: not self._first_attempts)
        self.retry_queue.start_flush()
        await poll_until(
            self._runtime,
            lambda: not has_in_flight_calls() and self.retry_queue.is_empty(),
            _FLUSH_TIMEOUT_SECONDS,
        )

    def close(self) -> None:
        self.retry_queue.drop_all("the client closed")
        self.batcher.close()
