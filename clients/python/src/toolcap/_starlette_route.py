"""Finds the Starlette or FastAPI route that will handle a request. The router runs after the middleware."""

from collections.abc import Iterable, Mapping
from typing import Any


def find_router(app: Any) -> Any:
    """Returns the router inside the middleware stack `app`, or None."""
    while app is not None and not hasattr(app, "routes"):
        app = getattr(app, "app", None)
    return app


def find_route(router: Any, scope: Mapping[str, Any]) -> str | None:
    if router is None:
        return None
    # `matches` can write to the scope, and to its "fastapi" entry.
    scope_copy = {**scope, "fastapi": {}}
    if scope.get("method") == "HEAD":
        scope_copy["method"] = "GET"
    return _match_routes(router.routes, scope_copy)


def _match_routes(routes: Iterable[Any], scope: dict[str, Any]) -> str | None:
    """Like the router, prefers the first full match to the first one that lacks the method."""
    partial_match = None
    for route in routes:
        match, child_scope = route.matches(scope)
        if match.name == "FULL":
            return _resolve_pattern(route, scope, child_scope)
        if match.name == "PARTIAL":
            partial_match = partial_match or (route, scope, child_scope)
    return _resolve_pattern(*partial_match) if partial_match else None


def _resolve_pattern(route: Any, scope: dict[str, Any], child_scope: dict[str, Any]) -> str | None:
    if hasattr(route, "original_router"):
        # Only the FastAPI versions that keep an included router as one route have this function.
        from fastapi.routing import iter_route_contexts

        return _match_routes(iter_route_contexts([route]), scope)
    if not hasattr(route, "routes"):
        return getattr(route, "path_format", None)
    # A `Mount`, or a `Host`, which has no path. A mounted application such as `StaticFiles` has no routes.
    pattern = _match_routes(route.routes, {**scope, **child_scope}) if route.routes else "/*"
    return pattern and (getattr(route, "path", None) or "") + pattern
