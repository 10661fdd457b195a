"""A guard for servers on version 2 of the official MCP SDK, which the application installs."""

import logging
from collections.abc import Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass
from typing import Any, TypeVar

from mcp import MCPError
from mcp.server import Server
from mcp.server.auth.provider import AccessToken
from mcp.server.context import CallNext, HandlerResult, ServerRequestContext
from mcp.server.mcpserver import MCPServer
from mcp.types import INVALID_PARAMS

from ._async_client import AsyncClient
from ._callbacks import Callback, CallDescription, invoke_callback, validate_client, validate_description
from ._errors import RefusedError, ToolcapError
from ._task_monitor import TaskMonitor, find_running_task_id, may_hold_slot
from ._tool_invocations import refund_rejected_call, track_invocations
from ._tool_results import build_failure_result, build_refusal_result
from ._validation import filter_traceparent, validate_required_string

__all__ = ["CallDescription", "ToolRequest", "guard_server"]

_Server = TypeVar("_Server", bound=MCPServer[Any] | Server[Any])
_logger = logging.getLogger("toolcap")


@dataclass(frozen=True, slots=True)
class ToolRequest:
    """What the `caller` and `describe` callbacks receive."""

    tool: str
    arguments: Any
    """Unvalidated input from the agent."""
    access_token: AccessToken | None
    """What the token verifier returned. `subject` is the user, and `client_id` only the application."""


def guard_server(
    server: _Server,
    *,
    client: AsyncClient,
    caller: str | Callback[ToolRequest, str],
    describe: Callback[ToolRequest, CallDescription] | None = None,
) -> _Server:
    """Makes `server` run only the tool calls that toolcap allows, on every transport. Returns `server`.

    Never derive `caller` from what the MCP client reports about itself. Without a caller, the tool does not
    run. `describe` returns the call's `cost`, `attributes` and `amounts`.
    """
    validate_client(client)
    task_monitor = TaskMonitor()

    async def guard_request(ctx: ServerRequestContext[Any, Any], call_next: CallNext) -> HandlerResult:
        if ctx.method == "tasks/get":
            status = await call_next(ctx)
            await task_monitor.observe_status(status)
            return status
        # The SDK drops a `tools/call` message without an id.
        if ctx.method != "tools/call" or ctx.request_id is None:
            return await call_next(ctx)
        request = _parse_request(ctx)
        async with AsyncExitStack() as exit_stack:
            try:
                caller_name = caller if isinstance(caller, str) else await invoke_callback(caller, request)
                description = await invoke_callback(describe, request) or {}
                validate_description(description, CallDescription.__optional_keys__)
                # No amount is reported later, so the reservation must not make the amounts optional.
                run = client.run(
                    caller_name or "",
                    request.tool,
                    arguments=request.arguments,
                    require_amounts=True,
                    traceparent=filter_traceparent((ctx.meta or {}).get("traceparent")),
                    **description,
                )
                lease = await exit_stack.enter_async_context(run)
            except RefusedError as error:
                return build_refusal_result(error.decision)
            except Exception as error:
                _logger.exception("toolcap: cannot decide a call to the tool %r", request.tool)
                return build_failure_result(error)
            with refund_rejected_call(lease):
                result = await call_next(ctx)
            if (task_id := find_running_task_id(result)) and may_hold_slot(lease):
                # `client.close` waits for each lease, and interrupts the sleeps in this registry.
                task_monitor.watch_task(
                    task_id, lease, exit_stack.pop_all(), ctx, call_next, client._sleep_registry
                )
            return result

    if isinstance(server, MCPServer):
        track_invocations(server)
    server.middleware.append(guard_request)
    return server


def _parse_request(context: ServerRequestContext[Any, Any]) -> ToolRequest:
    params: Mapping[str, Any] = context.params or {}
    try:
        tool = validate_required_string("The tool's name", params.get("name", ""))
    except ToolcapError as error:
        raise MCPError(INVALID_PARAMS, error.message) from None
    arguments = params.get("arguments")
    user = getattr(context.request, "scope", {}).get("user")
    return ToolRequest(tool, {} if arguments is None else arguments, getattr(user, "access_token", None))
