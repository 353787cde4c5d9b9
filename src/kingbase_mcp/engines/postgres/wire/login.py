"""pg8000's login, with KingbaseES's methods added. It blocks, so it runs in a thread."""

import os
import re
import socket
import ssl
import struct
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from pg8000.core import CoreConnection
from pg8000.exceptions import DatabaseError as DriverError
from pg8000.exceptions import InterfaceError

from kingbase_mcp import NAME
from kingbase_mcp.engines.postgres.wire.protocol import database_error
from kingbase_mcp.engines.postgres.wire.scram import BOUND, Scram, binding_of, sm3_answer
from kingbase_mcp.engines.postgres.wire.sockets import HandshakeFailed, open_socket, start_tls
from kingbase_mcp.errors import DatabaseError, SettingsError, Unavailable
from kingbase_mcp.model.result import Row
from kingbase_mcp.settings.connection import Address, ConnectionSettings
from kingbase_mcp.settings.sources import read_text

ACCEPTED, CLEARTEXT, MD5, SM3 = 0, 3, 5, 13
# KingbaseES numbers the steps of SCRAM a second time.
SCRAM_OFFER, SCRAM_CHALLENGE, SCRAM_OUTCOME = (10, 15), (11, 16), (12, 17)
TLS_ATTEMPTS = {"disable": [False], "allow": [False, True], "prefer": [True, False]}
PARSE_ERRORS = (KeyError, ValueError, struct.error)

WRONG_PASSWORD, NOT_ADMITTED, STARTING = "28P01", "28000", "57P03"
REMEDIES = {
    WRONG_PASSWORD: "Check DB_USER and DB_PASSWORD.",
    NOT_ADMITTED: "Check DB_USER, and what sys_hba.conf or pg_hba.conf asks of this host: "
    "it may need DB_SSLMODE=require or DB_SSLCERT.",
    STARTING: "It is starting or stopping; try again shortly.",
    "3D000": "Check DB_NAME. A new KingbaseES has test (on V8R3, TEST), and PostgreSQL has postgres.",
    "42501": "The account needs CONNECT on the database.",
    "42704": "Check DB_OPTIONS.",
    "53300": "Free some connections, or lower DB_POOL_SIZE.",
}
UNSUPPORTED_METHODS = {
    2: "Kerberos",
    7: "gss",
    9: "sspi",
    14: "kcert",
    18: "sm4",
    19: "MAC address check",
    20: "kcert_scram",
    21: "sharding md5",
}

_ENTRY = re.compile(":".join([r"((?:[^:\\]|\\.?)*)"] * 5))


class LoginRefused(Unavailable):
    def __init__(self, error: DatabaseError, settings: ConnectionSettings) -> None:
        remedy = REMEDIES.get(error.sqlstate, "Check DB_USER, DB_PASSWORD and DB_NAME.")
        if error.sqlstate == WRONG_PASSWORD and settings.db_url:
            remedy += " In DB_URL, write a % of the password as %25."
        super().__init__(f"it refused the login: {error.message} (SQLSTATE {error.sqlstate}). {remedy}")
        self.sqlstate = error.sqlstate


def log_in(settings: ConnectionSettings, address: Address, seconds: float) -> "Login":
    """Its failures are worded to follow "Cannot connect to host:port: "."""
    first, *others = [False] if address.is_socket else TLS_ATTEMPTS.get(settings.db_sslmode, [True])
    try:
        return _attempt(settings, address, seconds, first)
    except (HandshakeFailed, LoginRefused) as failure:
        # Never after a wrong password: repeating one can lock the account.
        if not others or getattr(failure, "sqlstate", NOT_ADMITTED) != NOT_ADMITTED:
            raise
        try:
            return _attempt(settings, address, seconds, others[0])
        except Unavailable as second:
            # What the server said to the preferred way tells more than that it bars the other.
            is_barred = isinstance(second, LoginRefused) and second.sqlstate == NOT_ADMITTED
            raise (failure if is_barred else second) from None


def _attempt(settings: ConnectionSettings, address: Address, seconds: float, tls: bool) -> "Login":
    with ExitStack() as on_failure:
        try:
            sock = on_failure.enter_context(open_socket(address, seconds))
            if tls:
                sock = on_failure.enter_context(start_tls(sock, address.host, settings))
            login = Login(settings, address, sock)
        except DriverError as error:
            raise LoginRefused(database_error(error.args[0]), settings) from None
        except SettingsError as error:  # A file that is read only now
            raise Unavailable(str(error)) from None
        except (InterfaceError, OSError, *PARSE_ERRORS) as error:
            cause = error.__cause__ or error
            if isinstance(cause, ssl.SSLError):  # In TLS 1.3 the verdict on our certificate comes this late.
                raise HandshakeFailed(f"it ended TLS: {cause.reason}. Check DB_SSLCERT.") from None
            raise unreachable(cause, seconds) from None
        on_failure.pop_all()
        return login


class Login(CoreConnection):  # type: ignore[misc]
    def __init__(self, settings: ConnectionSettings, address: Address, sock: socket.socket) -> None:
        self.address = address
        self.method = "no password"
        self.tls = sock.version() if isinstance(sock, ssl.SSLSocket) else None
        self._settings = settings
        self._scram: Scram | None = None
        super().__init__(
            settings.db_user,
            database=settings.db_name,
            sock=sock,
            ssl_context=False,
            application_name=NAME,
            startup_params={"client_encoding": "UTF8", "options": settings.db_options},
        )

    @property
    def cancel_key(self) -> bytes:
        return bytes(self._backend_key_data or b"")

    def rows(self, script: str) -> list[Row]:
        """The rows of all statements in a fixed script of ours, whose columns are all text."""
        try:
            return [tuple(row) for row in self.execute_simple(script).rows or ()]
        except DriverError as error:
            raise database_error(error.args[0], script) from None
        except InterfaceError as error:
            raise unreachable(error.__cause__ or error, self._usock.gettimeout()) from None

    def hand_over(self) -> socket.socket:
        self._sock.close()
        sock: socket.socket = self._usock
        return sock

    def close(self) -> None:
        """The server may have hung up first, and the reason that it gave matters more than that."""
        with suppress(InterfaceError):
            super().close()

    def handle_ERROR_RESPONSE(self, data: bytes, context: Any) -> None:
        super().handle_ERROR_RESPONSE(data, context)
        if (fields := context.error.args[0]).get("V", fields.get("S")) == "FATAL":
            raise LoginRefused(database_error(fields), self._settings)

    def handle_AUTHENTICATION_REQUEST(self, data: bytes, context: Any) -> None:
        code, body = int.from_bytes(data[:4]), data[4:]
        if code in SCRAM_OFFER and not body.endswith(b"\0\0"):
            # A draft of the protocol named one mechanism, with no empty name after it.
            raise _unsupported("sha-256 of V8R3", instead="md5")
        if code in SCRAM_OFFER:
            self._open_scram([name for name in body.split(b"\0") if name])
        elif code in SCRAM_CHALLENGE and self._scram:
            self._answer(self._scram.answer(body))
        elif code in SCRAM_OUTCOME and self._scram:
            self._scram.verify(body)
        elif code == ACCEPTED:
            self._require_binding()
            if self._scram and not self._scram.proven:
                raise Unavailable("it did not prove that it knows the password, so it may be an impostor.")
        elif code in (CLEARTEXT, MD5, SM3):
            self._require_binding()
            self.method = {CLEARTEXT: "password", MD5: "md5", SM3: "sm3"}[code]
            self.password = _find_password(self._settings, self.address).encode(errors="surrogateescape")
            if code == SM3:
                self._answer(sm3_answer(self.user, self.password, body[:4]) + b"\0")
            else:
                super().handle_AUTHENTICATION_REQUEST(data, context)
        else:
            raise _unsupported(UNSUPPORTED_METHODS.get(code, str(code)))

    def _open_scram(self, offered: list[bytes]) -> None:
        binding = None if self._settings.db_channel_binding == "disable" else binding_of(self._usock)
        self._scram = scram = Scram(offered, _find_password(self._settings, self.address), binding)
        self._require_binding()
        self.method = scram.mechanism.decode()
        self._answer(b"%b\0%b%b" % (scram.mechanism, len(scram.opening()).to_bytes(4), scram.opening()))

    def _require_binding(self) -> None:
        is_bound = self._scram and self._scram.mechanism == BOUND
        if self._settings.db_channel_binding == "require" and not is_bound:
            raise Unavailable(
                "DB_CHANNEL_BINDING=require needs scram-sha-256 over TLS, which it does not offer."
            )

    def _answer(self, body: bytes) -> None:
        self._send_message(b"p", body)
        self._sock.flush()


def _unsupported(method: str, instead: str = "scram-sha-256, scram-sm3 or sm3") -> Unavailable:
    return Unavailable(
        f"it asks for the login method {method}, which is not supported. "
        f"Give the account {instead} in sys_hba.conf (or pg_hba.conf), "
        "and set its password again under that password_encryption."
    )


def unreachable(error: BaseException, seconds: float) -> Unavailable:
    if isinstance(error, TimeoutError):
        return Unavailable(f"timeout: no answer in {seconds:.0f} s. Check DB_HOST, DB_PORT and any firewall.")
    if isinstance(error, socket.gaierror | UnicodeError):
        return Unavailable("there is no host of that name. Check DB_HOST.")
    cause = getattr(error, "strerror", None) or "it did not answer as a database does"
    return Unavailable(f"{cause}. Check DB_HOST and DB_PORT, and that the database is running.")


def _find_password(settings: ConnectionSettings, address: Address) -> str:
    if settings.db_password_file:
        password = read_text(settings.db_password_file).rstrip("\n")
    elif settings.db_password:
        password = settings.db_password.get_secret_value()
    else:
        found = (_look_up(path, settings, address) for path in _password_files(settings))
        password = next(filter(None, found), "")
    if not password:
        raise Unavailable(
            "it asks for a password. Set DB_PASSWORD or DB_PASSWORD_FILE, or add it to .kbpass or .pgpass."
        )
    return password


def _look_up(path: Path, settings: ConnectionSettings, address: Address) -> str:
    """In libpq's password file, whose lines are host:port:database:user:password."""
    if not os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises in a folder that we may not enter)
        return ""
    if sys.platform != "win32" and path.stat().st_mode & 0o077:
        raise Unavailable(
            f"it asks for a password, and {path} is not used while others can read it: chmod 600."
        )
    hosts = [address.host, "localhost"] if address.is_socket else [address.host]
    wanted = hosts, [str(address.port)], [settings.db_name], [settings.db_user]
    for line in read_text(path).split("\n"):
        if not line.startswith("#") and (entry := _ENTRY.match(line)):
            *keys, password = entry.groups()
            if all(key == "*" or _unescape(key) in ours for key, ours in zip(keys, wanted, strict=True)):
                return _unescape(password)
    return ""


def _password_files(settings: ConnectionSettings) -> list[Path]:
    """The vendor's client has the same file as libpq, under its own names."""
    if settings.db_passfile:
        return [settings.db_passfile]
    if named := [
        Path(path) for name in ("KINGBASE_PASSFILE", "PGPASSFILE") if (path := os.environ.get(name))
    ]:
        return named
    if sys.platform == "win32":
        folder = Path(os.path.expandvars("%APPDATA%"))
        return [folder / "kingbase/kbpass.conf", folder / "postgresql/pgpass.conf"]
    home = Path(os.path.expanduser("~"))  # noqa: PTH111 (Path's raises for an account with no home)
    return [home / ".kbpass", home / ".pgpass"]


def _unescape(field: str) -> str:
    return re.sub(r"\\(.)", r"\1", field)
