"""The console: a page and its scripts, which hold no data."""

from collections.abc import Callable, Mapping
from functools import cache
from importlib.resources import files
from secrets import token_urlsafe
from string import Template

from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response

ClientConfigurations = Callable[[str], object]
"""What each MCP client needs in order to connect to a URL."""

HEADERS = {"X-Content-Type-Options": "nosniff", "Referrer-Policy": "same-origin", "Cache-Control": "no-store"}
# A module's nonce passes to what it imports, and to nothing else.
POLICY = (
    "default-src 'none'; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'; connect-src 'self'; "
    "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'"
)


class Console:
    def __init__(self, configurations: ClientConfigurations) -> None:
        self._configurations = configurations
        names = [script.name for script in files(__name__).joinpath("scripts").iterdir()]
        self.script_paths = [f"/console/{name}" for name in [*names, "viewer.js"]]

    async def page(self, request: Request) -> Response:
        return _page(200, {})

    def sign_in(self, challenge: Mapping[str, str]) -> Response:
        """A browser cannot send a token when it opens a page, but it shows the body of a 401."""
        return _page(401, challenge)

    async def script(self, request: Request) -> Response:
        name = request.scope["path"].rpartition("/")[2]
        source = (
            f"{_viewer(name)}export {{ showResult }};" if name == "viewer.js" else _read(f"scripts/{name}")
        )
        return Response(source, headers=HEADERS, media_type="text/javascript")

    async def clients(self, request: Request) -> Response:
        return JSONResponse(self._configurations(request.query_params.get("url", f"{request.base_url}mcp")))


def _page(status: int, headers: Mapping[str, str]) -> Response:
    nonce, style = token_urlsafe(), _read("console.css") + _viewer("viewer.css")
    page = Template(_read("index.html")).substitute(nonce=nonce, style=style)
    policy = {"Content-Security-Policy": POLICY.format(nonce=nonce)}
    return HTMLResponse(page, status, {**HEADERS, **policy, **headers})


@cache
def _read(name: str) -> str:
    return files(__name__).joinpath(name).read_text(encoding="utf-8")


@cache
def _viewer(name: str) -> str:
    from kingbase_mcp.files.viewer import asset  # Imported here to keep the start of the server quick.

    return asset(name)
