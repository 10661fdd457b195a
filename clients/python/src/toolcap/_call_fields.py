"""Derives a call's caller and tool from a request, so that a client cannot vary them to evade a limit."""

import re
from ipaddress import IPv6Address, IPv6Network

_GLOBAL_NETWORK = IPv6Network("2000::/3")
_HOST_AND_PORT_PATTERN = re.compile(r"\[([^\]]+)\](?::\d+)?|((?:[^.]+:)?\d+(?:\.\d+){3}):\d+")
_STANDARD_METHODS = frozenset({"GET", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "QUERY"})


def format_caller(caller: str | None) -> str:
    """Replaces a global IPv6 address with its network, because one host can use any address in it."""
    if not caller:
        return "unknown"
    # The client rejects a value of another type by name.
    if not isinstance(caller, str) or ":" not in caller:
        return caller
    match = _HOST_AND_PORT_PATTERN.fullmatch(caller)
    host = (match[1] or match[2]) if match else caller
    if match and match[2] and ":" not in host:
        return host
    try:
        address = IPv6Address(int(IPv6Address(host)))  # The conversion drops a zone.
    except ValueError:
        return caller
    if address not in _GLOBAL_NETWORK:
        return str(address.ipv4_mapped or address)
    # 6to4 gives each IPv4 address a /48.
    return str(IPv6Network((address, 48 if address.sixtofour else 64), strict=False))


def format_tool(method: str, route: str | None) -> str:
    """Returns a name such as `GET /items/{id}`. HEAD is named GET, because it runs the GET handler."""
    method_name = "GET" if method == "HEAD" else method if method in _STANDARD_METHODS else "OTHER"
    route_name = "(unmatched)" if route is None else route.removesuffix("/") or "/"
    return f"{method_name} {route_name}"
