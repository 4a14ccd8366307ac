"""Keeps other web sites away from a server that the user's browser can reach."""

from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")


class Guard:
    def __init__(self, app: ASGIApp, listens_on: str, allowed: list[str]) -> None:
        """`allowed` are host names that may be asked for, and whose pages may send requests."""
        self.app = app
        self.is_private = is_loopback(listens_on)
        self.allowed = {name.lower() for name in allowed}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refusal(Headers(scope=scope)) if scope["type"] == "http" else None
        answer = JSONResponse({"detail": f"{refusal}; --allow-host admits one"}, 403) if refusal else self.app
        await answer(scope, receive, send)

    def _refusal(self, headers: Headers) -> str | None:
        host = headers.get("host", "localhost").lower()
        # A site can point its own name at 127.0.0.1, and its page is then of the same origin.
        name = _host_name(f"//{host}")
        if self.is_private and not is_loopback(name) and name not in self.allowed:
            return "this server answers only under this computer's own names"
        origin = headers.get("origin", f"//{host}").lower()
        if origin.partition("//")[2] != host and _host_name(origin) not in self.allowed:
            return "this server takes no requests from other sites' pages"
        return None


def _host_name(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""
