"""An MCP server on the official Python SDK. It prints its port."""

import socket

import anyio
import uvicorn
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.streamable_http import EventCallback, EventMessage, EventStore
from mcp.types import JSONRPCMessage
from pydantic import BaseModel

server = MCPServer("test", log_level="ERROR")


@server.tool()
def write() -> str:
    return "done"


@server.tool()
def pay(amount: int) -> str:
    return f"paid {amount}"


class Answer(BaseModel):
    pass


@server.tool()
async def ask(context: Context) -> str:
    return (await context.elicit("Proceed?", Answer)).action


@server.tool()
async def slow() -> str:
    print("started", flush=True)
    try:
        await anyio.sleep_forever()
    finally:
        print("cancelled", flush=True)
    return "done"


finish_event = anyio.Event()


@server.tool()
async def disconnect(context: Context) -> str:
    """Closes its stream, and returns once `finish` has been called."""
    global finish_event
    finish_event = anyio.Event()
    await context.close_sse_stream()
    await finish_event.wait()
    return "done"


@server.tool()
async def finish() -> str:
    finish_event.set()
    return "done"


class MemoryEventStore(EventStore):
    """An event's id is its index."""

    def __init__(self) -> None:
        self.events: list[tuple[str, JSONRPCMessage | None]] = []

    async def store_event(self, stream_id: str, message: JSONRPCMessage | None) -> str:
        self.events.append((stream_id, message))
        return str(len(self.events) - 1)

    async def replay_events_after(self, last_event_id: str, send_callback: EventCallback) -> str:
        last_index = int(last_event_id)
        resumed_stream_id = self.events[last_index][0]
        for index, (stream_id, message) in enumerate(self.events):
            if index > last_index and stream_id == resumed_stream_id and message:
                await send_callback(EventMessage(message, str(index)))
        print("resumed", flush=True)
        return resumed_stream_id


app = server.streamable_http_app(event_store=MemoryEventStore(), retry_interval=20)
listener = socket.create_server(("127.0.0.1", 0))
print(listener.getsockname()[1], flush=True)
uvicorn.Server(uvicorn.Config(app, log_level="error")).run([listener])
