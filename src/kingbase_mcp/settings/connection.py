"""Where a database is, and how to log in."""

import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, model_validator

from kingbase_mcp.settings.fields import AnyCase, CommaSeparated, Group, Names
from kingbase_mcp.settings.url import parse_url, split_sqlite_url

SYSTEM_ROOTS = Path("system")
_WITH_PORT = re.compile(r"(?:\[(.+)\]|([^:/]+))(?::([0-9]{1,5}))?")

Port = Annotated[int, Field(ge=1, le=65535)]
SslMode = Literal["disable", "allow", "prefer", "require", "verify-ca", "verify-full"]


class Address(NamedTuple):
    host: str
    port: int

    @property
    def is_socket(self) -> bool:
        return self.host.startswith("/")

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def _readable(path: Path) -> Path:
    """MCP clients start a server without a shell, which would have expanded the ~."""
    try:
        path.expanduser().open("rb").close()
    except (OSError, RuntimeError) as error:
        raise ValueError(f"cannot read the file: {getattr(error, 'strerror', error)}") from None
    return path.expanduser()


def _readable_roots(path: Path) -> Path:
    return path if path == SYSTEM_ROOTS else _readable(path)


def _also(**spellings: str) -> BeforeValidator:
    """Takes other drivers' words for a value, in any case."""
    return BeforeValidator(
        lambda value: spellings.get(str(value).lower().replace("-", ""), str(value).lower())
    )


File = Annotated[Path, AfterValidator(_readable)]
Target = Annotated[
    Literal["any", "primary", "standby", "prefer-primary", "prefer-standby"],
    _also(
        readwrite="primary",
        master="primary",
        readonly="standby",
        secondary="standby",
        slave="standby",
        preferprimary="prefer-primary",
        prefersecondary="prefer-standby",
        preferslave="prefer-standby",
    ),
]


class ConnectionSettings(Group):
    db_url: SecretStr | None = Field(
        None,
        description="The database as a URL, whose parts beat the separate settings: `postgresql://`, "
        "`postgres://`, `kingbase://`, `jdbc:kingbase8://`, `sqlite:///dev.db`, `sqlite:////abs/dev.db`.",
    )
    db_host: Names = Field(
        ("localhost",),
        min_length=1,
        description="Host name, address, or a Unix socket's folder. Several, comma-separated, fail over.",
    )
    db_port: Annotated[tuple[Port, ...], CommaSeparated] = Field(
        (54321,), min_length=1, description="Port: one for all hosts, or one for each."
    )
    db_user: str = Field("system", description="Account.")
    db_password: SecretStr | None = Field(None, description="The account's password.")
    db_password_file: File | None = Field(
        None, description="A file that holds the password, read at each login. It beats DB_PASSWORD."
    )
    db_passfile: File | None = Field(
        None,
        description="Where to look if no password is set. By default KINGBASE_PASSFILE and PGPASSFILE, "
        "or else `~/.kbpass` and `~/.pgpass`.",
    )
    db_name: str = Field("kingbase", description="Database.")
    db_schema: str | None = Field(
        None,
        description="Schemas, comma-separated, where unqualified names are looked up before the search path.",
    )
    db_options: str | None = Field(None, description="Options for each session, such as `-c timezone=UTC`.")
    db_target_session_attrs: Target = Field(
        "any",
        description="Which host will do: `any`, `primary`, `standby`, `prefer-primary`, `prefer-standby`.",
    )
    db_sslmode: Annotated[SslMode, _also(noverify="require")] = Field(
        "prefer", description="`disable`, `allow`, `prefer`, `require`, `verify-ca` or `verify-full`."
    )
    db_sslrootcert: Annotated[Path, AfterValidator(_readable_roots)] | None = Field(
        None, description="The CA certificates to trust, in PEM, or `system`."
    )
    db_sslcert: File | None = Field(None, description="The client's certificate, in PEM.")
    db_sslkey: File | None = Field(None, description="Its private key, unless that is in the same file.")
    db_sslpassword: SecretStr | None = Field(None, description="The passphrase of that key.")
    db_channel_binding: Annotated[Literal["disable", "prefer", "require"], AnyCase] = Field(
        "prefer",
        description="Whether a SCRAM login is tied to its TLS session: `disable`, `prefer`, `require`.",
    )

    @model_validator(mode="before")
    @classmethod
    def _expand_url(cls, values: dict[str, Any]) -> dict[str, Any]:
        url = values.get("db_url")
        values = parse_url(url) | values if isinstance(url, str) else values
        # As in libpq: a public CA vouches for nothing unless the name is checked too.
        is_public = values.get("db_sslrootcert") == str(SYSTEM_ROOTS)
        return {"db_sslmode": "verify-full"} | values if is_public else values

    @model_validator(mode="after")
    def _fit_together(self) -> Self:
        if len(self.db_port) not in (1, len(self.db_host)):
            raise ValueError("DB_PORT: give one port, or one for each host in DB_HOST")
        if any(re.match("[^/].*[@/]", host) for host in self.db_host):
            raise ValueError("DB_HOST: give only host names; a URL goes in DB_URL")
        if not all(0 < address.port <= 65535 for address in self.addresses):
            raise ValueError("DB_HOST: a port should be from 1 to 65535")
        if self.db_sslkey and not self.db_sslcert:
            raise ValueError("DB_SSLKEY: set DB_SSLCERT too")
        if self.db_sslmode != "verify-full" and SYSTEM_ROOTS in (self.db_sslrootcert, self.trusted_roots):
            raise ValueError(
                "DB_SSLROOTCERT: give the file of the server's CA, or use DB_SSLMODE=verify-full"
            )
        return self

    @property
    def addresses(self) -> list[Address]:
        """A host may bring its own port, as `host:port`."""
        found = []
        for host, port in zip(self.db_host, self.db_port * len(self.db_host), strict=False):
            match = _WITH_PORT.fullmatch(host)
            found.append(
                Address(match[1] or match[2], int(match[3] or port)) if match else Address(host, port)
            )
        return found

    @property
    def needs_tls(self) -> bool:
        return self.db_sslmode not in ("disable", "allow", "prefer")

    @property
    def trusted_roots(self) -> Path | None:
        """What the server's certificate is checked against, if it is checked."""
        if not self.needs_tls:
            return None
        if self.db_sslrootcert:
            return self.db_sslrootcert
        start = "~/AppData/Roaming/" if os.name == "nt" else "~/."
        for client in "kingbase", "postgresql":
            usual = os.path.expanduser(f"{start}{client}/root.crt")  # noqa: PTH111 (Path's raises with no home)
            if os.access(usual, os.R_OK):
                return Path(usual)
        return None if self.db_sslmode == "require" else SYSTEM_ROOTS

    @property
    def sqlite_path(self) -> Path | None:
        is_sqlite = self.db_url and self.db_url.get_secret_value().strip().lower().startswith("sqlite:")
        return Path(self.db_name) if is_sqlite else None

    @property
    def sqlite_opening(self) -> str:
        """`rw`, `ro` or `immutable`, as the URL asks."""
        return (
            split_sqlite_url(self.db_url.get_secret_value())[1] if self.db_url and self.sqlite_path else "rw"
        )
