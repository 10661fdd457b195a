"""Opens a WebSocket, a second one beside it, and a third after the first has closed."""

import sys

from starlette.applications import Starlette
from starlette.routing import WebSocketRoute
from starlette.testclient import TestClient, WebSocketDenialResponse

from toolcap import AsyncClient, Client
from toolcap.asgi import RateLimitMiddleware


async def accept_socket(socket):
    await socket.accept()
    await socket.send_text("accepted")
    await socket.receive()


address, token = sys.argv[1:]
app = Starlette(routes=[WebSocketRoute("/stream", accept_socket)])
app.add_middleware(RateLimitMiddleware, client=AsyncClient(address, token=token, timeout=20))

with TestClient(app) as http, Client(address, token=token, timeout=20) as toolcap:
    with http.websocket_connect("/stream") as socket:
        print(socket.receive_text())
        try:
            http.websocket_connect("/stream").__enter__()
        except WebSocketDenialResponse as response:
            print(response.status_code, response.json()["violated-policies"])
    toolcap.wait_until_allowed("testclient", "GET /stream", dry_run=True)
    with http.websocket_connect("/stream") as socket:
        print(socket.receive_text())
