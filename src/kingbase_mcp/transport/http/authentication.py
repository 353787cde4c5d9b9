"""Who is calling."""

import logging

from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from kingbase_mcp import NAME
from kingbase_mcp.access import Caller
from kingbase_mcp.errors import SettingsError
from kingbase_mcp.settings.http import HttpSettings
from kingbase_mcp.settings.server import Settings
from kingbase_mcp.settings.sources import read_text
from kingbase_mcp.settings.token import new_token, read_or_create_token
from kingbase_mcp.transport.http.provider import SCOPES, IdentityProvider
from kingbase_mcp.transport.http.rejection import Rejection
from kingbase_mcp.transport.http.tokens import ANONYMOUS, TOKEN_HOLDER, TokensFile, digest, sendable

logger = logging.getLogger(__name__)

METADATA_PATH = "/.well-known/oauth-protected-resource"
WHERE_THE_TOKEN_IS = (
    " A token is needed on every address, loopback included. The server prints it when it starts, and "
    f"`{NAME} client-config CLIENT --transport http` prints a client's configuration with it. "
    "To serve with no token, set MCP_ALLOW_ANONYMOUS=true."
)


class Authentication:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._people = TokensFile(settings.mcp_tokens_file) if settings.mcp_tokens_file else None
        self.provider = IdentityProvider(settings) if settings.mcp_jwks else None
        self.required = settings.has_credentials or settings.generates_token
        self.generated_token = _generated_token(settings) if settings.generates_token else None
        token = self.generated_token or _shared_token(settings)
        self._shared = digest(token) if token else None

    async def identify(self, request: Request) -> Caller:
        if not self.required:
            return ANONYMOUS
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not (token := token.strip()):
            raise self._challenge(request, "Send the header Authorization: Bearer TOKEN.")
        token_digest = digest(token)
        # People first: a token that is also the shared one keeps its name and its ceiling.
        if self._people and (caller := self._people.find(token_digest)):
            return caller
        if token_digest == self._shared:
            return TOKEN_HOLDER
        if self.provider and (caller := await self.provider.identify(token)):
            return caller
        raise self._challenge(request, "The token is wrong or has expired.", 'error="invalid_token"')

    async def metadata(self, request: Request) -> Response:
        """RFC 9728: tells a client where its user can sign in."""
        return JSONResponse(
            {
                "resource": _own_origin(request) + request.scope["path"].removeprefix(METADATA_PATH),
                "resource_name": NAME,
                "authorization_servers": [self._settings.mcp_jwt_issuer],
                "scopes_supported": [*SCOPES],
                "bearer_methods_supported": ["header"],
            }
        )

    def _challenge(self, request: Request, problem: str, *parameters: str) -> Rejection:
        if self.generated_token:
            problem += WHERE_THE_TOKEN_IS
        if self.provider:
            resource = "/sse" if request.scope["path"] in ("/sse", "/messages") else "/mcp"
            parameters += (f'resource_metadata="{_own_origin(request)}{METADATA_PATH}{resource}"',)
        return Rejection(
            401, problem, {"WWW-Authenticate": ", ".join([f'Bearer realm="{NAME}"', *parameters])}
        )


def _own_origin(request: Request) -> str:
    return str(request.base_url).removesuffix("/")


def _generated_token(settings: Settings) -> str:
    try:
        return read_or_create_token(settings)
    except OSError as error:
        logger.warning(
            "The token lasts for this run only, since STATE_DIR cannot keep it (%s). "
            "Set STATE_DIR to a folder that this account owns, or set MCP_AUTH_TOKEN.",
            error,
        )
        return new_token()


def _shared_token(settings: HttpSettings) -> str | None:
    try:
        if settings.mcp_auth_token_file:
            return sendable(read_text(settings.mcp_auth_token_file).strip())
        if settings.mcp_auth_token:
            return sendable(settings.mcp_auth_token.get_secret_value().strip())
    except (SettingsError, ValueError) as error:
        name = "MCP_AUTH_TOKEN_FILE" if settings.mcp_auth_token_file else "MCP_AUTH_TOKEN"
        raise SettingsError(f"{name}: {error}") from None
    return None
