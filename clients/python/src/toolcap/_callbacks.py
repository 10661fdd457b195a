"""Calls the `caller` and `describe` options of the ASGI middleware and the MCP guard."""

import inspect
from collections.abc import Awaitable, Callable, Mapping, Set
from typing import TypeAlias, TypedDict, TypeVar

from ._async_client import AsyncClient
from ._errors import create_invalid_argument_error

_Request = TypeVar("_Request")
_Value = TypeVar("_Value")

Callback: TypeAlias = Callable[[_Request], _Value | Awaitable[_Value | None] | None]
"""A function or a coroutine function."""


class CallDescription(TypedDict, total=False):
    """What `describe` returns. The costs are final."""

    cost: int | None
    attributes: Mapping[str, str] | None
    amounts: Mapping[str, int] | None


async def invoke_callback(callback: Callback[_Request, _Value] | None, request: _Request) -> _Value | None:
    value = callback(request) if callback else None
    return await value if inspect.isawaitable(value) else value


def validate_description(description: Mapping[str, object], field_names: Set[str]) -> None:
    for name in description:
        if name not in field_names:
            raise create_invalid_argument_error(f'the description has an unknown field "{name}"')


def validate_client(client: AsyncClient) -> AsyncClient:
    if not isinstance(client, AsyncClient):
        raise create_invalid_argument_error(f"client must be an AsyncClient, not {type(client).__name__}")
    return client
