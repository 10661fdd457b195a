"""The test application on FastAPI and Starlette. apps.ts describes its routes and options."""

import asyncio
import json
import socket
import sys

import uvicorn
from fastapi import APIRouter, FastAPI, Request
from starlette.applications import Starlette
from starlette.background import BackgroundTask
from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse, StreamingResponse
from starlette.routing import Mount, Route

from toolcap import AsyncClient
from toolcap.asgi import RateLimitMiddleware

release_event = asyncio.Event()


async def send_text(request: Request):
    return PlainTextResponse("handled")


async def send_text_before_task(request: Request):
    """The slot must be released although the background task never ends."""
    return PlainTextResponse("handled", background=BackgroundTask(asyncio.Event().wait))


async def send_stream(request: Request):
    async def generate_chunks():
        release_event.clear()
        yield "first"
        await release_event.wait()
        yield "last"

    return StreamingResponse(generate_chunks())


async def release_streams(request: Request):
    release_event.set()
    return PlainTextResponse("true")


async def raise_error(request: Request):
    raise RuntimeError("the handler failed")


ROUTES = [
    ("GET", "/", send_text),
    ("GET", "/items/{id}", send_text),
    ("GET", "/slot", send_text_before_task),
    ("POST", "/login", send_text),
    ("GET", "/stream", send_stream),
    ("GET", "/release", release_streams),
    ("GET", "/fail", raise_error),
]


async def get_caller(scope):
    return Headers(scope=scope).get("x-user")


OPTIONS = {
    "caller": get_caller,
    "describe": lambda scope: json.loads(Headers(scope=scope).get("x-description", "{}")),
    "skip": lambda scope: "x-skip" in Headers(scope=scope),
}


def build_fastapi_app(client):
    app, teams, members = FastAPI(), APIRouter(), APIRouter(prefix="/members")
    app.add_middleware(RateLimitMiddleware, client=client, **OPTIONS)
    for method, path, handler in ROUTES:
        app.add_api_route(path, handler, methods=[method])
    members.add_api_route("/{id}", send_text)
    teams.include_router(members)
    app.include_router(teams, prefix="/teams/{team}")
    return app


def build_starlette_app(client):
    routes = [Route(path, handler, methods=[method]) for method, path, handler in ROUTES]
    teams = Mount("/teams/{team}", app=Starlette(routes=[Route("/members/{id:str}", send_text)]))
    return RateLimitMiddleware(Starlette(routes=[*routes, teams]), client=client, **OPTIONS)


async def serve_apps():
    ports, servers = [], []
    for config in json.loads(sys.argv[1]):
        client = AsyncClient(
            config["address"], token=config["token"], on_unreachable=config["onUnreachable"], timeout=20
        )
        app = {"FastAPI": build_fastapi_app, "Starlette": build_starlette_app}[config["framework"]](client)
        listener = socket.create_server(("127.0.0.1", 0))
        ports.append(listener.getsockname()[1])
        # By default, uvicorn trusts the X-Forwarded-For header of a proxy on loopback.
        server = uvicorn.Server(uvicorn.Config(app, log_level="critical", proxy_headers=False))
        servers.append(server.serve([listener]))
    print(json.dumps(ports), flush=True)
    await asyncio.gather(*servers)


asyncio.run(serve_apps())
