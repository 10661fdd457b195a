"""Rate-limiting middleware for ASGI applications, such as FastAPI and Starlette."""

import json
from collections.abc import Awaitable, Callable, Mapping, MutableMapping
from contextlib import AsyncExitStack
from typing import Any

from grpc import StatusCode

from ._async_client import AsyncClient
from ._call_fields import format_caller, format_tool
from ._callbacks import Callback, CallDescription, invoke_callback, validate_client, validate_description
from ._decision import Reason
from ._errors import RefusedError, ToolcapError
from ._problem import build_malformed_problem, build_refusal_problem
from ._starlette_route import find_route, find_router
from ._validation import filter_traceparent

__all__ = ["RateLimitMiddleware", "RequestDescription"]

_Scope = MutableMapping[str, Any]
_Message = MutableMapping[str, Any]
_Receive = Callable[[], Awaitable[_Message]]
_Send = Callable[[_Message], Awaitable[None]]

_HEADER_MESSAGE_TYPES = frozenset(
    {"http.response.start", "websocket.accept", "websocket.http.response.start"}
)


class RequestDescription(CallDescription, total=False):
    """What `describe` returns. `tool` replaces the route's name."""

    tool: str | None


class RateLimitMiddleware:
    """Decides each HTTP request and WebSocket handshake. Pass it to `app.add_middleware`.

    Each callback receives the ASGI scope. `caller` returns the authenticated caller; without one, the caller
    is the IP address that the ASGI server reports. `skip` returns True for a request that is not limited.
    """

    def __init__(
        self,
        app: Callable[[_Scope, _Receive, _Send], Awaitable[None]],
        *,
        client: AsyncClient,
        caller: Callback[_Scope, str] | None = None,
        describe: Callback[_Scope, RequestDescription] | None = None,
        skip: Callable[[_Scope], bool] | None = None,
    ) -> None:
        self.app = app
        self._router = find_router(app)
        self._client = validate_client(client)
        self._caller = caller
        self._describe = describe
        self._skip = skip

    async def __call__(self, scope: _Scope, receive: _Receive, send: _Send) -> None:
        if scope["type"] not in ("http", "websocket") or (self._skip and self._skip(scope) is True):
            await self.app(scope, receive, send)
            return
        peer = scope.get("client")
        caller = format_caller(await invoke_callback(self._caller, scope) or (peer[0] if peer else None))
        description = await invoke_callback(self._describe, scope) or {}
        validate_description(description, RequestDescription.__optional_keys__)
        run = self._client.run(
            caller,
            description.get("tool") or self._get_tool(scope),
            cost=description.get("cost"),
            attributes=description.get("attributes"),
            amounts=description.get("amounts"),
            # The costs are final, so only a call that takes a slot needs a receipt and a settlement.
            reserve=False,
            traceparent=_get_traceparent(scope),
        )
        async with AsyncExitStack() as exit_stack:
            try:
                decision = (await exit_stack.enter_async_context(run)).decision
            except RefusedError as error:
                status = 503 if error.decision.reason is Reason.STORE_UNAVAILABLE else 429
                problem = build_refusal_problem(error.decision)
                await _send_refusal(scope, send, status, problem, error.decision.headers())
                return
            except ToolcapError as error:
                if error.code is not StatusCode.INVALID_ARGUMENT:
                    raise
                await _send_refusal(scope, send, 429, build_malformed_problem(error.message), {})
                return

            async def send_message(message: _Message) -> None:
                if message["type"] in _HEADER_MESSAGE_TYPES:
                    headers = [*message.get("headers", ()), *_encode_headers(decision.headers())]
                    message = {**message, "headers": headers}
                await send(message)
                # The application can continue after the response, with background tasks.
                if message["type"] == "http.response.body" and not message.get("more_body"):
                    await exit_stack.aclose()

            await self.app(scope, receive, send_message)

    def _get_tool(self, scope: _Scope) -> str:
        route = find_route(self._router or find_router(scope.get("app")), scope)
        return format_tool(scope.get("method", "GET"), route)


def _get_traceparent(scope: _Scope) -> str | None:
    for name, value in scope["headers"]:
        if name == b"traceparent":
            return filter_traceparent(value.decode("latin-1"))
    return None


def _encode_headers(headers: Mapping[str, str]) -> list[tuple[bytes, bytes]]:
    return [(name.encode(), value.encode()) for name, value in headers.items()]


async def _send_refusal(
    scope: _Scope, send: _Send, status: int, problem: Mapping[str, object], headers: Mapping[str, str]
) -> None:
    message_type = "http.response" if scope["type"] == "http" else "websocket.http.response"
    if scope["type"] == "websocket" and message_type not in (scope.get("extensions") or {}):
        await send({"type": "websocket.close"})  # The server responds with a 403.
        return
    body = json.dumps(problem, separators=(",", ":")).encode()
    all_headers = {
        "cache-control": "no-store",
        "content-type": "application/problem+json",
        "content-length": str(len(body)),
        **headers,
    }
    await send({"type": f"{message_type}.start", "status": status, "headers": _encode_headers(all_headers)})
    await send({"type": f"{message_type}.body", "body": body})
