"""Guarded MCP servers. The bearer token is the user, and the arguments describe the call."""

import asyncio
import json
import logging
import socket
import sys
import threading
from collections import Counter

import uvicorn
from mcp import MCPError
from mcp.server import Server
from mcp.server.auth.provider import AccessToken
from mcp.server.auth.settings import AuthSettings
from mcp.server.extension import Extension, MethodBinding
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import INVALID_PARAMS, CallToolResult, RequestParams

from toolcap import AsyncClient
from toolcap.mcp import guard_server

release_event = threading.Event()


class TokenVerifier:
    async def verify_token(self, token):
        subject = None if token == "anonymous" else token
        return AccessToken(token=token, client_id="shared-application", scopes=[], subject=subject)


AUTH_OPTIONS = {
    "token_verifier": TokenVerifier(),
    "auth": AuthSettings(issuer_url="http://127.0.0.1", resource_server_url=None),
}


async def describe_call(request):
    if "secret" in request.arguments:
        raise RuntimeError(request.arguments["secret"])
    return request.arguments.get("description")


class GetTaskParams(RequestParams):
    task_id: str


class TasksExtension(Extension):
    """A call with `task_id` returns that task. A call with `status` as well sets its status instead."""

    identifier = "io.modelcontextprotocol/tasks"

    def __init__(self):
        self.statuses_by_task_id = {}
        self.poll_counts = Counter()

    def methods(self):
        return [MethodBinding("tasks/get", GetTaskParams, self.get_task)]

    async def get_task(self, context, params):
        status = self.statuses_by_task_id[params.task_id]
        if status == "expired":
            raise MCPError(INVALID_PARAMS, "Task not found")
        self.poll_counts[params.task_id] += 1
        return {"taskId": params.task_id, "status": status, "pollCount": self.poll_counts[params.task_id]}

    async def intercept_tool_call(self, params, context, call_next):
        arguments = params.arguments or {}
        if task_id := arguments.get("task_id"):
            self.statuses_by_task_id[task_id] = arguments.get("status", "working")
            if "status" not in arguments:
                return {"resultType": "task", "taskId": task_id, "status": "working"}
        return await call_next(context)


def build_high_level_server():
    server = MCPServer("test", extensions=[TasksExtension()], **AUTH_OPTIONS)
    for name in ["spend", "spend_twice", "delete", "unlisted", "generate", "pay", "buy"]:
        server.add_tool(lambda: "done", name=name)

    @server.tool()
    def add(number: int) -> str:
        return "done"

    @server.tool()
    def raise_unknown_tool() -> str:
        raise ToolError("Unknown tool: raise_unknown_tool")

    @server.tool()
    async def call_inner_tool(context: Context) -> str:
        return await server.call_tool("add", {}, context)

    @server.tool()
    def wait(is_failing: bool = False) -> str:
        """Runs on a thread, so a cancellation cannot interrupt it."""
        if is_failing:
            raise RuntimeError("the tool failed")
        release_event.wait()
        release_event.clear()
        return "done"

    @server.tool()
    def release() -> str:
        release_event.set()
        return "done"

    return server


async def call_low_level_tool(context, params):
    if params.name == "absent":
        raise MCPError(INVALID_PARAMS, "Unknown tool: absent")
    if params.name == "elicit":
        await context.session.elicit_form(
            "Proceed?", {"type": "object", "properties": {}}, context.request_id
        )
    return CallToolResult(content=[])


async def serve_apps():
    logging.disable()
    ports, servers = [], []
    for config in json.loads(sys.argv[1]):
        is_low_level = config.get("isLowLevel")
        server = guard_server(
            Server("test", on_call_tool=call_low_level_tool) if is_low_level else build_high_level_server(),
            client=AsyncClient(config["address"], token=config["token"], timeout=20),
            caller=lambda request: request.access_token.subject,
            describe=describe_call,
        )
        app = server.streamable_http_app(**(AUTH_OPTIONS if is_low_level else {}))
        listener = socket.create_server(("127.0.0.1", 0))
        ports.append(listener.getsockname()[1])
        servers.append(uvicorn.Server(uvicorn.Config(app, log_config=None)).serve([listener]))
    print(json.dumps(ports), flush=True)
    await asyncio.gather(*servers)


asyncio.run(serve_apps())
