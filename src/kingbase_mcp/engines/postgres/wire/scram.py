"""The client's side of SCRAM (RFC 5802), with SHA-256 or SM3.

pg8000's knows no SM3, and refuses passwords that libpq takes, such as one with an emoji or a tab.
"""

import hashlib
import hmac
import secrets
import socket
import ssl
from base64 import b64decode, b64encode
from contextlib import suppress
from typing import Protocol

from scramp import ScramException
from scramp.core import CBindData
from scramp.utils import saslprep

from kingbase_mcp.errors import Unavailable

BOUND = b"SCRAM-SHA-256-PLUS"
MOST_ROUNDS = 10_000_000


class Hash(Protocol):
    def digest(self, message: bytes) -> bytes: ...
    def hmac(self, key: bytes, message: bytes) -> bytes: ...
    def pbkdf2(self, password: bytes, salt: bytes, rounds: int) -> bytes: ...


class _Sha256:
    def digest(self, message: bytes) -> bytes:
        return hashlib.sha256(message).digest()

    def hmac(self, key: bytes, message: bytes) -> bytes:
        return hmac.digest(key, message, "sha256")

    def pbkdf2(self, password: bytes, salt: bytes, rounds: int) -> bytes:
        return hashlib.pbkdf2_hmac("sha256", password, salt, rounds)


class Sm3:
    """From `cryptography`, which brings its own OpenSSL: many systems' is built without SM3.

    It is slow to import, and most servers never ask for it.
    """

    def digest(self, message: bytes) -> bytes:
        from cryptography.hazmat.primitives.hashes import SM3, Hash

        running = Hash(SM3())
        running.update(message)
        return running.finalize()

    def hmac(self, key: bytes, message: bytes) -> bytes:
        from cryptography.hazmat.primitives.hashes import SM3
        from cryptography.hazmat.primitives.hmac import HMAC

        running = HMAC(key, SM3())
        running.update(message)
        return running.finalize()

    def pbkdf2(self, password: bytes, salt: bytes, rounds: int) -> bytes:
        from cryptography.hazmat.primitives.hashes import SM3
        from cryptography.hazmat.primitives.kdf.pbkdf2 import PBKDF2HMAC

        return PBKDF2HMAC(SM3(), SM3.digest_size, salt, rounds).derive(password)


def sm3_answer(user: bytes, password: bytes, salt: bytes) -> bytes:
    """To KingbaseES's `sm3` method, which is md5's with HMACs in place of concatenation."""
    stored = Sm3().hmac(user, password).hex().encode()
    return b"sm3" + Sm3().hmac(salt, stored).hex().encode()


HASHES: dict[bytes, Hash] = {BOUND: _Sha256(), b"SCRAM-SHA-256": _Sha256(), b"SCRAM-SM3": Sm3()}


class Scram:
    def __init__(self, offered: list[bytes], password: str, binding: bytes | None) -> None:
        """`binding` is the hash of the server's certificate."""
        usable = [name for name in HASHES if name in offered and (binding or name != BOUND)]
        if not usable:
            names = b", ".join(offered).decode(errors="replace")
            raise Unavailable(
                f"it offers only {names} to log in. Give the account scram-sha-256 in the hba file."
            )
        self.mechanism = usable[0]
        self.proven = False
        """The server has shown that it knows the password too."""
        self._header, self._binding = b"n,,", b""
        if binding and self.mechanism == BOUND:
            self._header, self._binding = b"p=tls-server-end-point,,", binding
        elif binding and self.mechanism != b"SCRAM-SM3":
            self._header = b"y,,"  # Lets the server notice if its offer to bind was struck out on the way.
        self._password = _prepared(password)
        self._nonce = b64encode(secrets.token_bytes(18))
        self._opening = b"n=,r=" + self._nonce
        self._server_proof = b""

    def opening(self) -> bytes:
        return self._header + self._opening

    def answer(self, challenge: bytes) -> bytes:
        fields = {field[:1]: field[2:] for field in challenge.split(b",")}
        nonce, rounds = fields[b"r"], int(fields[b"i"])
        if not nonce.startswith(self._nonce) or not 0 < rounds <= MOST_ROUNDS:
            raise Unavailable("its SCRAM challenge is not valid.")
        algorithm = HASHES[self.mechanism]
        salted = algorithm.pbkdf2(self._password, b64decode(fields[b"s"]), rounds)
        closing = b"c=%b,r=%b" % (b64encode(self._header + self._binding), nonce)
        exchange = b",".join([self._opening, challenge, closing])
        self._server_proof = algorithm.hmac(algorithm.hmac(salted, b"Server Key"), exchange)
        key = algorithm.hmac(salted, b"Client Key")
        signature = algorithm.hmac(algorithm.digest(key), exchange)
        return b"%b,p=%b" % (closing, b64encode(bytes(a ^ b for a, b in zip(key, signature, strict=True))))

    def verify(self, outcome: bytes) -> None:
        expected = b"v=" + b64encode(self._server_proof)
        self.proven = bool(self._server_proof) and hmac.compare_digest(outcome.split(b",")[0], expected)


def binding_of(sock: socket.socket) -> bytes | None:
    if isinstance(sock, ssl.SSLSocket):
        with suppress(ScramException):  # The certificate's signature names no hash.
            return bytes(CBindData.from_der(sock.getpeercert(binary_form=True)))
    return None


def _prepared(password: str) -> bytes:
    """A password that SASLprep rejects is used as it is, as the server did when it was set."""
    with suppress(ScramException):
        password = saslprep(password) or password
    return password.encode(errors="surrogateescape")
