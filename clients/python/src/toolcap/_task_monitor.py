"""Holds the slot of a tool call that returned a task of MCP's tasks extension, until the task ends."""

import asyncio
import logging
from collections.abc import Mapping
from contextlib import AsyncExitStack
from dataclasses import replace
from time import monotonic
from typing import Any

from mcp import MCPError
from mcp.server.context import CallNext, HandlerResult, ServerRequestContext
from mcp.types import INVALID_PARAMS, METHOD_NOT_FOUND

from ._lease import Lease
from ._sleep_registry import SleepRegistry

_POLL_INTERVAL_SECONDS = 1
_TERMINAL_STATUSES = ("completed", "failed", "cancelled")
_logger = logging.getLogger("toolcap")


def find_running_task_id(result: HandlerResult) -> str | None:
    if not isinstance(result, Mapping) or result.get("resultType") != "task" or _is_terminal(result):
        return None
    task_id = result.get("taskId")
    return task_id if isinstance(task_id, str) else None


def may_hold_slot(lease: Lease) -> bool:
    """Also True under a monthly rule, whose `window_ms` is 0 too. That only delays a settlement."""
    return bool(lease.decision.receipt) and any(rule.window_ms == 0 for rule in lease.decision.rules)


def _is_terminal(result: HandlerResult) -> bool:
    return isinstance(result, Mapping) and result.get("status") in _TERMINAL_STATUSES


class TaskMonitor:
    """Polls the MCP server itself, because the client may never ask for a task's status."""

    def __init__(self) -> None:
        self._exit_stacks_by_task_id: dict[str, AsyncExitStack] = {}
        # The event loop keeps only weak references to its tasks.
        self._poll_loops: set[asyncio.Task[None]] = set()

    def watch_task(
        self,
        task_id: str,
        lease: Lease,
        exit_stack: AsyncExitStack,
        ctx: ServerRequestContext[Any, Any],
        call_next: CallNext,
        sleep_registry: SleepRegistry,
    ) -> None:
        """Closes `exit_stack` when the task ends. Polls have the identity and `_meta` of the call's `ctx`."""
        params = {"taskId": task_id, "_meta": (ctx.params or {}).get("_meta")}
        poll_context = replace(ctx, method="tasks/get", params=params)

        async def run_poll_loop() -> None:
            async with exit_stack:
                try:
                    await _wait_for_task_end(lease, poll_context, call_next, sleep_registry)
                finally:
                    self._exit_stacks_by_task_id.pop(task_id, None)

        self._exit_stacks_by_task_id[task_id] = exit_stack
        poll_loop = asyncio.create_task(run_poll_loop())
        self._poll_loops.add(poll_loop)
        poll_loop.add_done_callback(self._poll_loops.discard)

    async def observe_status(self, result: HandlerResult) -> None:
        """Handles a `tasks/get` result before it is sent: the agent may then make its next call at once."""
        task_id = result.get("taskId") if isinstance(result, Mapping) and _is_terminal(result) else None
        if isinstance(task_id, str) and (exit_stack := self._exit_stacks_by_task_id.pop(task_id, None)):
            await exit_stack.aclose()


async def _wait_for_task_end(
    lease: Lease,
    poll_context: ServerRequestContext[Any, Any],
    call_next: CallNext,
    sleep_registry: SleepRegistry,
) -> None:
    """Also returns if the client closes, or if every poll fails for the duration of the lease."""
    last_status_time = monotonic()
    while not lease.lost:
        await sleep_registry.sleep(_POLL_INTERVAL_SECONDS)
        if sleep_registry.is_cancelled:
            return
        try:
            if _is_terminal(await call_next(poll_context)):
                return
            last_status_time = monotonic()
        except Exception as error:
            # The server no longer has the task.
            if isinstance(error, MCPError) and error.code in (INVALID_PARAMS, METHOD_NOT_FOUND):
                return
            if monotonic() - last_status_time > lease.decision.renew_within_ms / 1000:
                _logger.exception("toolcap: released the slot of a task, because tasks/get keeps failing")
                return
