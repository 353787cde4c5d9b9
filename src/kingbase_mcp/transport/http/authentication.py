"""Who is calling: the holder of a shared token, a person in the tokens file, or the subject of a JWT."""

import logging
import re
from hashlib import sha256
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, ValidationError, model_validator
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from kingbase_mcp import NAME
from kingbase_mcp.access import LOCAL_CALLER, Caller, Mode
from kingbase_mcp.errors import SettingsError
from kingbase_mcp.settings.fields import Group, ModeName
from kingbase_mcp.settings.http import HttpSettings
from kingbase_mcp.settings.server import Settings
from kingbase_mcp.settings.sources import file_stamp, first_problem, read_text
from kingbase_mcp.settings.token import new_token, read_or_create_token
from kingbase_mcp.settings.toml import read_toml
from kingbase_mcp.transport.http.network import Rejection
from kingbase_mcp.transport.http.provider import SCOPES, IdentityProvider

logger = logging.getLogger(__name__)

METADATA_PATH = "/.well-known/oauth-protected-resource"
WHERE_THE_TOKEN_IS = (
    " A token is needed on every address, loopback included. The server prints it when it starts, and "
    f"`{NAME} client-config CLIENT --transport http` prints a client's configuration with it. "
    "To serve with no token, set MCP_ALLOW_ANONYMOUS=true."
)
TOKENS_FILE_FORMAT = 1
ANONYMOUS = Caller("anonymous")
TOKEN_HOLDER = Caller("token")
SHARED_NAMES = {ANONYMOUS.name, TOKEN_HOLDER.name}
"""Each stands for any number of people."""


class Authentication:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._people = _TokensFile(settings.mcp_tokens_file) if settings.mcp_tokens_file else None
        self.provider = IdentityProvider(settings) if settings.mcp_jwks else None
        self.required = settings.has_credentials or settings.generates_token
        self.generated_token = _generated_token(settings) if settings.generates_token else None
        token = self.generated_token or _shared_token(settings)
        self._shared = _digest(token) if token else None

    async def identify(self, request: Request) -> Caller:
        caller = await self._identify(request)
        if caller.policy and not self._settings.policy_file:
            raise Rejection(403, "This token names a data policy, and the server has no POLICY_FILE.")
        return caller

    async def _identify(self, request: Request) -> Caller:
        if not self.required:
            return ANONYMOUS
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not (token := token.strip()):
            raise self._challenge(request, "Send the header Authorization: Bearer TOKEN.")
        token_digest = _digest(token)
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
            return _sendable(read_text(settings.mcp_auth_token_file).strip())
        if settings.mcp_auth_token:
            return _sendable(settings.mcp_auth_token.get_secret_value().strip())
    except (SettingsError, ValueError) as error:
        name = "MCP_AUTH_TOKEN_FILE" if settings.mcp_auth_token_file else "MCP_AUTH_TOKEN"
        raise SettingsError(f"{name}: {error}") from None
    return None


def _digest(token: str) -> str:
    """Tokens are looked up by this, so the time that a look-up takes tells nothing about them."""
    return sha256(token.encode()).hexdigest()


def _sendable(token: str) -> str:
    if not re.fullmatch(r"[!-~](?:[ -~]*[!-~])?", token):
        raise ValueError("should be one line of printable ASCII, as an HTTP header is")
    return token


def _hexadecimal(value: str) -> str:
    if not re.fullmatch(r"[0-9a-f]{64}", value := value.lower()):
        raise ValueError("should be 64 hexadecimal digits")
    return value


class _Person(Group):
    token: Annotated[str, AfterValidator(_sendable)] = ""
    sha256: Annotated[str, AfterValidator(_hexadecimal)] = ""
    access_mode: ModeName = Mode.READONLY
    policy: Annotated[str, Field(min_length=1)] | None = None

    @model_validator(mode="after")
    def _has_one_secret(self) -> Self:
        if bool(self.token) == bool(self.sha256):
            raise ValueError("give either token or sha256")
        return self


class _TokensFile:
    """Read again whenever it changes, so that access is given and taken away with no restart."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._stamp = file_stamp(path)
        self._callers = self._read()
        self._is_broken = False

    def find(self, token_digest: str) -> Caller | None:
        has_changed = (stamp := file_stamp(self._path)) != self._stamp
        # A read can fail for a cause that passes with no change to the file, such as too many open files.
        if has_changed or self._is_broken:
            # A broken edit may have been meant to shut somebody out, so the old tokens do not stay.
            self._stamp, self._callers, self._is_broken = stamp, {}, True
            try:
                self._callers, self._is_broken = self._read(), False
            except SettingsError as error:
                if has_changed:
                    logger.error("%s. None of its tokens is accepted until that is fixed.", error)
        return self._callers.get(token_digest)

    def _read(self) -> dict[str, Caller]:
        try:
            callers = _parse_tokens_file(read_toml(self._path))
        except SettingsError as error:
            raise SettingsError(f"MCP_TOKENS_FILE: {error}") from None
        except ValueError as error:
            raise SettingsError(f"MCP_TOKENS_FILE: {self._path}: {error}") from None
        if not callers:
            logger.warning("MCP_TOKENS_FILE: %s names nobody.", self._path)
        return callers


def _parse_tokens_file(document: dict[str, Any]) -> dict[str, Caller]:
    if document.pop("version", TOKENS_FILE_FORMAT) not in (TOKENS_FILE_FORMAT, str(TOKENS_FILE_FORMAT)):
        raise ValueError(f"this release reads only version = {TOKENS_FILE_FORMAT}")
    people = document.pop("tokens", {})
    if document or not isinstance(people, dict) or not all(isinstance(p, dict) for p in people.values()):
        raise ValueError('write a [tokens.NAME] table for each person, with token = "..." in it')
    callers: dict[str, Caller] = {}
    for name, entry in people.items():
        if name in SHARED_NAMES or not re.fullmatch(r"[^:]+", name):
            raise ValueError(f"tokens.{name}: a name holds no colon, and is not token or anonymous")
        try:
            person = _Person.model_validate(entry)
        except ValidationError as error:
            key, problem = first_problem(error)
            raise ValueError(f"tokens.{name}{key and '.'}{key}: {problem}") from None
        # The prefix keeps this person out of the local caller's files, undo entries and rows.
        known_as = f"token:{name}" if name == LOCAL_CALLER.name else name
        caller = Caller(known_as, person.access_mode, person.policy)
        if (first := callers.setdefault(person.sha256 or _digest(person.token), caller)) != caller:
            raise ValueError(f"{first.name} and {name} have the same token")
    return callers
