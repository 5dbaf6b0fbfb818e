"""Middleware that rejects cross-origin requests, foreign `Host` headers and other local users."""

from secrets import compare_digest

from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_SECURITY_HEADERS = {
    b"content-security-policy": b"default-src 'self'; img-src data:; frame-ancestors 'none'",
    b"cross-origin-resource-policy": b"same-origin",
    # The page's URL contains the token, so no other origin may receive it as `Referer`.
    b"referrer-policy": b"same-origin",
    b"x-content-type-options": b"nosniff",
    b"cache-control": b"no-store",
}


class SameOriginGuard:
    """Rejects a request with a foreign `Origin` or `Host`, and adds the security headers.

    Another site can send requests to loopback (CSRF), or resolve its own name to loopback (DNS
    rebinding).
    """

    def __init__(self, app: ASGIApp, port: int) -> None:
        self._app = app
        self._allowed_hosts = {
            f"{host}:{port}".removesuffix(":80") for host in ("127.0.0.1", "localhost")
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_SECURITY_HEADERS.items()]
            await send(message)

        headers = Headers(scope=scope)
        host = headers.get("host", "").lower()
        is_same_origin = (
            host in self._allowed_hosts
            and headers.get("origin", f"http://{host}") == f"http://{host}"
        )
        rejection = PlainTextResponse(
            "only progverify's own page may send requests to this server", 403
        )
        await (self._app if is_same_origin else rejection)(scope, receive, guarded)


class TokenGuard:
    """Rejects a request unless the first segment of its path is `token`.

    Any local user can connect to loopback. The token is not a cookie, because browsers send a
    host's cookies to all of its ports.
    """

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app = app
        self._token = token.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        segment = scope["raw_path"].removeprefix(b"/").partition(b"/")[0]
        if compare_digest(segment, self._token):
            await self._app(scope, receive, send)
        else:
            message = (
                "the token is missing or out of date: open the URL that `progverify serve` printed"
            )
            await PlainTextResponse(message, 403)(scope, receive, send)
