from contextlib import suppress
from typing import Any

from ._runtimes import Runtime


class SleepRegistry:
    """Tracks the sleeps between retries, so that the client's `close` can interrupt them."""

    def __init__(self, runtime: Runtime[Any]) -> None:
        self._runtime = runtime
        self._waiters: set[object] = set()
        self.is_cancelled = False

    async def sleep(self, seconds: float) -> None:
        waiter = self._runtime.create_waiter()
        # Register before reading `is_cancelled`, so that `cancel_all` on another thread cannot miss it.
        self._waiters.add(waiter)
        try:
            if not self.is_cancelled:
                await self._runtime.wait_for_waiter(waiter, seconds)
        finally:
            self._waiters.discard(waiter)

    def cancel_all(self) -> None:
        """Interrupts every current sleep, and makes later ones return immediately."""
        self.is_cancelled = True
        with suppress(KeyError):  # The set is empty. `sleep` also removes waiters concurrently.
            while True:
                self._runtime.wake_waiters([self._waiters.pop()])
