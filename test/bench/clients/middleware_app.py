"""Usage: middleware_app.py LIMITER TOOLCAP_ADDRESS. Serves GET /items/{id}, and prints its address."""

import socket
import sys

import uvicorn
from fastapi import FastAPI

from toolcap import AsyncClient
from toolcap.asgi import RateLimitMiddleware


def get_user(scope):
    return dict(scope["headers"]).get(b"x-user", b"").decode()


app = FastAPI()
if sys.argv[1] == "toolcap":
    app.add_middleware(RateLimitMiddleware, client=AsyncClient(sys.argv[2]), caller=get_user)


@app.get("/items/{id}")
async def get_item(id: str):
    return {"item": id}


# asyncio sets TCP_NODELAY only on a socket that names its protocol.
listener = socket.socket(proto=socket.IPPROTO_TCP)
listener.bind(("127.0.0.1", 0))
listener.listen(128)
print(f"127.0.0.1:{listener.getsockname()[1]}", flush=True)
uvicorn.Server(uvicorn.Config(app, log_level="error")).run([listener])
