"""Refunds a tool call that an MCP server rejected without running the tool."""

import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from mcp import MCPError
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import INVALID_PARAMS, METHOD_NOT_FOUND
from pydantic import ValidationError

from ._lease import Lease

# A handler can also use INVALID_PARAMS for a failure after the tool has run.
_REJECTION_PATTERN = re.compile(
    r"unknown tool|tool \S+ (not found|disabled)$|input validation error"
    r"|invalid (tools/call request|(request )?param|arguments)",
    re.IGNORECASE,
)


@dataclass(slots=True)
class _Invocation:
    is_started: bool = False
    is_rejected: bool = False


_current_invocation: ContextVar[_Invocation | None] = ContextVar("toolcap_invocation", default=None)


def track_invocations(server: MCPServer[Any]) -> None:
    """Wraps `server.call_tool`. The text of a result is no evidence, because a tool can return any text."""
    call_tool = server.call_tool

    async def call_tracked_tool(name: str, *args: Any, **kwargs: Any) -> Any:
        invocation = _current_invocation.get()
        # A tool that calls another tool has run, whatever the outcome of that call.
        if invocation is None or invocation.is_started:
            return await call_tool(name, *args, **kwargs)
        invocation.is_started = True
        try:
            return await call_tool(name, *args, **kwargs)
        except ToolError as error:
            # The SDK wraps a tool's own `ValidationError` in a subclass, and prefixes a tool's own message.
            invocation.is_rejected = type(error) is ToolError and (
                isinstance(error.__cause__, ValidationError) or str(error) == f"Unknown tool: {name}"
            )
            raise

    server.call_tool = call_tracked_tool  # type: ignore[method-assign]


@contextmanager
def refund_rejected_call(lease: Lease) -> Iterator[None]:
    """Wraps the server's handling of one call."""
    invocation = _Invocation()
    token = _current_invocation.set(invocation)
    try:
        yield
    except MCPError as error:
        if not invocation.is_started and _is_rejection_error(error):
            invocation.is_rejected = True
        raise
    finally:
        _current_invocation.reset(token)
        if invocation.is_rejected:
            lease.refund()


def _is_rejection_error(error: MCPError) -> bool:
    # A handler can propagate the client's response to an elicitation, so the client could forge a rejection.
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__))
    if isinstance(error.__context__, MCPError) or "mcp.server.session" in modules:
        return False
    is_invalid_call = error.code == INVALID_PARAMS and _REJECTION_PATTERN.match(error.message) is not None
    return is_invalid_call or error.code == METHOD_NOT_FOUND
