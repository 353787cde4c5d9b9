"""A socket to a server, and TLS on it as libpq's `sslmode` means it.

pg8000 can open the socket itself, but it sets neither TCP_NODELAY nor the keepalive times, and it cannot
fall back to plain text once it is given a certificate or a CA, as `prefer` must.
"""

import socket
import ssl
import sys
from pathlib import Path
from struct import pack

from kingbase_mcp.errors import SettingsError, Unavailable
from kingbase_mcp.settings.connection import SYSTEM_ROOTS, Address, ConnectionSettings

TLS_REQUEST = pack("!ii", 8, 80877103)
# So that a host which dies during a long statement is noticed in about 25 s.
KEEPALIVE = {"TCP_KEEPIDLE": 10, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 3}


class HandshakeFailed(Unavailable):
    """The server agreed to TLS, and it did not come about."""


def open_socket(address: Address, seconds: float) -> socket.socket:
    if address.is_socket and sys.platform != "win32":
        return _open_socket_file(address, seconds)
    sock = socket.create_connection(address, seconds)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in KEEPALIVE.items():
        if hasattr(socket, option):
            sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)
    return sock


def _open_socket_file(address: Address, seconds: float) -> socket.socket:
    given = Path(address.host)
    files = [given / f".s.{product}.{address.port}" for product in ("KINGBASE", "PGSQL")]
    sock = socket.socket(socket.AF_UNIX)
    try:
        sock.settimeout(seconds)
        sock.connect(str(next(filter(Path.is_socket, [given, *files]), files[0])))
    except OSError:
        sock.close()
        raise
    return sock


def start_tls(sock: socket.socket, host: str, settings: ConnectionSettings) -> socket.socket:
    """`sock` itself if the server has no TLS and the mode does not insist."""
    sock.sendall(TLS_REQUEST)
    # One byte only: anything after it would be unencrypted, and from anybody.
    answer = sock.recv(1)
    if answer == b"N" and settings.needs_tls:
        raise Unavailable(
            f"it has TLS switched off, and DB_SSLMODE is {settings.db_sslmode}. "
            "Set ssl = on in the server, or DB_SSLMODE=prefer on a network that you trust."
        )
    if answer == b"N":
        return sock
    if answer != b"S":
        raise HandshakeFailed("it did not answer as a database does. Check DB_PORT.")
    try:
        return _context(settings).wrap_socket(sock, server_hostname=host)
    except ssl.SSLCertVerificationError as error:
        raise HandshakeFailed(
            f"its certificate is not trusted: {error.verify_message.rstrip('.')}. DB_SSLROOTCERT should hold "
            "the CA that signed it and, for verify-full, DB_HOST should be a name in it."
        ) from None
    except OSError as error:
        raise HandshakeFailed(
            f"the TLS handshake failed: {error}. The server needs TLS 1.2 or later."
        ) from None


def _context(settings: ConnectionSettings) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = settings.db_sslmode == "verify-full"
    roots = settings.trusted_roots
    try:
        if not roots:
            context.verify_mode = ssl.CERT_NONE
        elif roots == SYSTEM_ROOTS:
            context.load_default_certs()
        else:
            context.load_verify_locations(roots)
    except OSError:
        raise SettingsError(f"DB_SSLROOTCERT: {roots} holds no certificate in PEM.") from None
    if settings.db_sslcert:
        # With no passphrase at all, OpenSSL would ask for one on the terminal.
        passphrase = settings.db_sslpassword.get_secret_value() if settings.db_sslpassword else ""
        try:
            context.load_cert_chain(settings.db_sslcert, settings.db_sslkey, passphrase)
        except OSError:
            raise SettingsError(
                "DB_SSLCERT and DB_SSLKEY should be a certificate and its key, in PEM. "
                "An encrypted key needs DB_SSLPASSWORD."
            ) from None
    return context
