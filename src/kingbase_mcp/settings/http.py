"""Settings of HTTP mode."""

import re
from ipaddress import ip_network
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, Field, SecretStr, model_validator

from kingbase_mcp.access import Mode
from kingbase_mcp.settings.fields import CommaSeparated, Group, ModeName

HOST = r"(?:[\w.-]+|\[[\da-f:.]+\])(?::\d+)?"


def _shaped(pattern: str, advice: str) -> AfterValidator:
    def check(value: str) -> str:
        if not re.fullmatch(pattern, value := value.lower().removesuffix("/"), re.ASCII):
            raise ValueError(advice)
        return value

    return AfterValidator(check)


def _network(value: str) -> str:
    try:
        return str(ip_network(value, strict=False))
    except ValueError:
        raise ValueError("write addresses or networks, such as 10.0.0.7,192.168.0.0/16") from None


Host = Annotated[str, _shaped(rf"\*|{HOST}", "write names such as mcp.example.com, with no scheme or path")]
Origin = Annotated[
    str, _shaped(rf"[a-z][\w+.-]*://{HOST}", "write origins such as https://chat.example.com, with no path")
]
Networks = Annotated[tuple[Annotated[str, AfterValidator(_network)], ...], CommaSeparated]


class HttpSettings(Group):
    mcp_host: str = Field("127.0.0.1", description="Address to listen on.")
    mcp_port: int = Field(3000, ge=0, le=65535, description="Port to listen on; 0 picks a free one.")
    mcp_tls_cert: Path | None = Field(None, description="Certificate chain (PEM), to serve HTTPS.")
    mcp_tls_key: Path | None = Field(
        None, description="Its unencrypted private key (PEM), unless that is in the same file."
    )

    mcp_auth_token: SecretStr | None = Field(None, description="One bearer token for everybody.")
    mcp_auth_token_file: Path | None = Field(None, description="File that holds `MCP_AUTH_TOKEN`.")
    mcp_tokens_file: Path | None = Field(
        None, description="TOML file that gives each person a name, a token and a highest access mode."
    )
    mcp_jwks: str | None = Field(None, description="File or URL of an identity provider's keys, for JWTs.")
    mcp_jwt_issuer: str | None = Field(None, description="The `iss` that a JWT must have.")
    mcp_jwt_audience: str | None = Field(None, description="The `aud` that a JWT must have.")
    mcp_jwt_name_claim: str = Field("sub", description="The claim that names the caller.")
    mcp_jwt_access_mode: ModeName = Field(
        Mode.READONLY, description="Highest access mode of a JWT with no scope or role such as `db:full`."
    )
    mcp_allow_anonymous: bool = Field(
        False, description="Serve with no token, as behind a gateway that authenticates."
    )

    mcp_allowed_hosts: Annotated[tuple[Host, ...], CommaSeparated] = Field(
        (), description="Names that the server is reached by, comma-separated, or `*`. Addresses always pass."
    )
    mcp_allowed_origins: Annotated[tuple[Origin, ...], CommaSeparated] = Field(
        (), description="Web origins that may call the server (CORS), comma-separated."
    )
    mcp_allowed_networks: Networks = Field(
        (), description="Client addresses and networks to serve, comma-separated. By default, all."
    )
    mcp_trusted_proxies: Networks = Field(
        (), description="Proxies whose `X-Forwarded-For` and `X-Forwarded-Proto` are believed."
    )

    mcp_stateless: bool = Field(
        False, description="Open no sessions at `/mcp`, so that any replica can answer any read."
    )
    session_timeout_ms: int = Field(1_800_000, ge=1, le=2**53, description="How long a session may be idle.")
    max_sessions: int = Field(1000, ge=1, description="Most sessions at once.")
    max_concurrent_calls: int = Field(
        512, ge=1, description="Most calls running or waiting at once. One caller gets half."
    )
    shutdown_timeout_ms: int = Field(
        8000, ge=0, le=2**53, description="How long calls in flight get to finish after SIGTERM or SIGINT."
    )

    @property
    def has_credentials(self) -> bool:
        return bool(self.mcp_auth_token or self.mcp_auth_token_file or self.mcp_tokens_file or self.mcp_jwks)

    @property
    def generates_token(self) -> bool:
        return not (self.has_credentials or self.mcp_allow_anonymous)

    @model_validator(mode="after")
    def _check_http_combinations(self) -> Self:
        jwt = self.mcp_jwks, self.mcp_jwt_issuer, self.mcp_jwt_audience
        if any(jwt) and not all(jwt):
            raise ValueError("MCP_JWKS, MCP_JWT_ISSUER and MCP_JWT_AUDIENCE go together: set all three")
        if re.match(r"https?://[^/]*@", self.mcp_jwks or ""):
            raise ValueError("MCP_JWKS: write the URL with no user or password")
        if self.mcp_tls_key and not self.mcp_tls_cert:
            raise ValueError("MCP_TLS_KEY needs MCP_TLS_CERT")
        if self.mcp_auth_token and self.mcp_auth_token_file:
            raise ValueError("set MCP_AUTH_TOKEN or MCP_AUTH_TOKEN_FILE, not both")
        return self
