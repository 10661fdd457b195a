from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable, Iterator
from typing import Any, Generic, ParamSpec, Self, TypeVar, overload

from google.protobuf.message import Message

from ._connection import Connection, Tls
from ._fork_handlers import open_clients
from ._runtimes import AsyncioRuntime, BlockingRuntime, Runtime, run_blocking, wait_for_rpc
from ._validation import validate_timeout
from .v1 import limiter_pb2 as pb

_Fields = ParamSpec("_Fields")
_Response = TypeVar("_Response", bound=Message)

# Methods that scan the store take longer than a decision.
_DEFAULT_TIMEOUT_SECONDS = 30
_MAX_PAGE_SIZE = 1000


class _Method(Generic[_Fields, _Response]):
    """An RPC whose keyword arguments are the fields of `request_type`."""

    def __init__(self, request_type: Callable[_Fields, Message], response_type: type[_Response]) -> None:
        self._request_type = request_type
        self._response_type = response_type
        self._path = "/toolcap.v1.AdminService/" + response_type.__name__.removesuffix("Response")

    @overload
    def __get__(self, client: AdminClient, owner: type) -> Callable[_Fields, _Response]: ...

    @overload
    def __get__(
        self, client: AsyncAdminClient, owner: type
    ) -> Callable[_Fields, Coroutine[Any, Any, _Response]]: ...

    def __get__(self, client: _BaseAdminClient, owner: type) -> Any:
        async def send_request(*args: _Fields.args, **fields: _Fields.kwargs) -> Any:
            request = self._request_type(*args, **fields)
            rpc_future = client._connection.start_rpc(
                self._path, request, self._response_type, client._timeout
            )
            return await wait_for_rpc(client._runtime, rpc_future)

        if isinstance(client, AdminClient):
            return lambda *args, **fields: run_blocking(send_request(*args, **fields))
        return send_request


class _BaseAdminClient:
    _runtime: Runtime[Any]

    list_rules = _Method(pb.ListRulesRequest, pb.ListRulesResponse)
    get_usage = _Method(pb.GetUsageRequest, pb.GetUsageResponse)
    reset = _Method(pb.ResetRequest, pb.ResetResponse)
    list_usage = _Method(pb.ListUsageRequest, pb.ListUsageResponse)
    set_override = _Method(pb.SetOverrideRequest, pb.SetOverrideResponse)
    set_overrides = _Method(pb.SetOverridesRequest, pb.SetOverridesResponse)
    delete_override = _Method(pb.DeleteOverrideRequest, pb.DeleteOverrideResponse)
    list_overrides = _Method(pb.ListOverridesRequest, pb.ListOverridesResponse)
    grant = _Method(pb.GrantRequest, pb.GrantResponse)
    revoke_grant = _Method(pb.RevokeGrantRequest, pb.RevokeGrantResponse)
    list_grants = _Method(pb.ListGrantsRequest, pb.ListGrantsResponse)
    block = _Method(pb.BlockRequest, pb.BlockResponse)
    unblock = _Method(pb.UnblockRequest, pb.UnblockResponse)
    list_blocks = _Method(pb.ListBlocksRequest, pb.ListBlocksResponse)
    list_audit_events = _Method(pb.ListAuditEventsRequest, pb.ListAuditEventsResponse)
    list_alerts = _Method(pb.ListAlertsRequest, pb.ListAlertsResponse)
    list_spend = _Method(pb.ListSpendRequest, pb.ListSpendResponse)
    create_key = _Method(pb.CreateKeyRequest, pb.CreateKeyResponse)
    list_keys = _Method(pb.ListKeysRequest, pb.ListKeysResponse)
    revoke_key = _Method(pb.RevokeKeyRequest, pb.RevokeKeyResponse)

    def __init__(
        self,
        address: str,
        *,
        token: str,
        tls: Tls | bool = False,
        timeout: float = _DEFAULT_TIMEOUT_SECONDS,
    ) -> None:
        """Connects to `address` on the first request. `timeout` applies to each request, in seconds."""
        self._timeout = validate_timeout(timeout)
        self._connection_args = (address, token, tls)
        self._reset_state()
        open_clients.add(self)

    def _close_connection(self) -> None:
        open_clients.discard(self)
        self._connection.close()

    def _reset_state(self) -> None:
        self._connection = Connection(*self._connection_args)

    def _prepare_for_fork(self) -> None:
        self._connection.disconnect()

    def _resume_after_fork(self) -> None:
        """Does nothing, because the next request reconnects."""


def _get_page_items(page: Message) -> Iterable[Any]:
    return next((value for field, value in page.ListFields() if field.message_type), ())


class AdminClient(_BaseAdminClient):
    """The AdminService client for threads. Each method returns a protobuf message, and never retries."""

    _runtime = BlockingRuntime()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def paginate(self, list_page: Callable[..., Any], **fields: Any) -> Iterator[Any]:
        """Yields the entries of every page: `admin.paginate(admin.list_overrides, rule="daily")`."""
        fields.setdefault("page_size", _MAX_PAGE_SIZE)
        while True:
            page = list_page(**fields)
            yield from _get_page_items(page)
            if not page.next_page_token:
                return
            fields["page_token"] = page.next_page_token

    def close(self) -> None:
        """Cancels the in-flight requests and disconnects."""
        self._close_connection()


class AsyncAdminClient(_BaseAdminClient):
    """The AdminService client for asyncio. Each method returns a protobuf message, and never retries."""

    _runtime = AsyncioRuntime()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.close()

    async def paginate(self, list_page: Callable[..., Awaitable[Any]], **fields: Any) -> AsyncIterator[Any]:
        """Yields the entries of every page: `admin.paginate(admin.list_overrides, rule="daily")`."""
        fields.setdefault("page_size", _MAX_PAGE_SIZE)
        while True:
            page = await list_page(**fields)
            for item in _get_page_items(page):
                yield item
            if not page.next_page_token:
                return
            fields["page_token"] = page.next_page_token

    async def close(self) -> None:
        """Cancels the in-flight requests and disconnects."""
        self._close_connection()
