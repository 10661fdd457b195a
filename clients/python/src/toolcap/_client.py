from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Literal, Self, Unpack

from ._async_client import DEFAULT_MAX_WAIT_SECONDS, DEFAULT_TIMEOUT_SECONDS, AsyncClient
from ._connection import Tls
from ._decision import Decision
from ._lease import Lease
from ._requests import CallOptions
from ._runtimes import BlockingRuntime, run_blocking


class _BlockingClient(AsyncClient):
    _runtime = BlockingRuntime()


class Client:
    """The toolcap client for threads. Share one instance, because it batches concurrent calls.

    It connects to `address` (HOST:PORT or unix:PATH) on the first call. `timeout` is the maximum time to wait
    for each response, in seconds. `on_unreachable` sets whether calls are refused or allowed when the server
    does not respond.
    """

    def __init__(
        self,
        address: str,
        *,
        token: str | None = None,
        tls: Tls | bool = False,
        timeout: float = DEFAULT_TIMEOUT_SECONDS,
        on_unreachable: Literal["refuse", "allow"] = "refuse",
    ) -> None:
        self._async_client = _BlockingClient(
            address, token=token, tls=tls, timeout=timeout, on_unreachable=on_unreachable
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def should_allow(
        self, caller: str, tool: str, *, timeout: float | None = None, **options: Unpack[CallOptions]
    ) -> Decision:
        """Returns the decision for a call. It is degraded if the server does not respond in time."""
        return run_blocking(self._async_client.should_allow(caller, tool, timeout=timeout, **options))

    def wait_until_allowed(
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
        return run_blocking(
            self._async_client.wait_until_allowed(caller, tool, max_wait=max_wait, timeout=timeout, **options)
        )

    @contextmanager
    def run(
        self,
        caller: str,
        tool: str,
        *,
        max_wait: float = 0,
        timeout: float | None = None,
        **options: Unpack[CallOptions],
    ) -> Iterator[Lease]:
        """Runs the `with` block if the call is allowed, renews its lease, and settles when the block exits.

        Raises `RefusedError` if the call is refused. `reserve` defaults to True.
        """
        run_context = self._async_client.run(caller, tool, max_wait=max_wait, timeout=timeout, **options)
        lease = run_blocking(run_context.__aenter__())
        try:
            yield lease
        finally:
            run_blocking(run_context.__aexit__(None, None, None))

    def settle(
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
        return run_blocking(
            self._async_client.settle(
                receipt, cost=cost, amounts=amounts, traceparent=traceparent, timeout=timeout
            )
        )

    def renew(self, receipt: str, *, timeout: float | None = None) -> bool:
        """Restarts the leases of `receipt` and its slots. Returns False if they have expired."""
        return run_blocking(self._async_client.renew(receipt, timeout=timeout))

    def close(self) -> None:
        """Stops accepting calls, waits for in-flight calls, runs and settlements, and disconnects.

        Failed settlements are retried for at most 5 more seconds.
        """
        run_blocking(self._async_client.close())
