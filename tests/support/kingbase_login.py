"""The server's side of KingbaseES's logins. It shares no code, and no SM3, with the client under test."""

import hashlib
import hmac
import os
from base64 import b64decode, b64encode

from tests.support.wire import message, read_message

BARE_REQUESTS = {"kcert": 14, "sm4": 18, "mac": 19, "kcert_scram": 20, "gss": 7}


def admit(client, method, user, password):
    def ask(code, body):
        client.sendall(message(b"R", code.to_bytes(4) + body))
        return read_message(client)[1]

    if method == "trust":
        return True
    if method in BARE_REQUESTS:
        return ask(BARE_REQUESTS[method], bytes(16)) and False
    if method == "sha-256":
        return ask(10, b"SCRAM-SHA-256\0") and False
    if method == "sm3":
        salt, stored = os.urandom(4), hmac.new(user, password, "sm3").hexdigest().encode()
        is_right = ask(13, salt) == b"sm3%b\0" % hmac.new(salt, stored, "sm3").hexdigest().encode()
    else:
        first = 10 if method == "scram-sm3 as sasl" else 15
        is_right, proof = _scram(ask, first, password)
        if method == "impostor":
            is_right, proof = True, bytes(32)
        if is_right:
            client.sendall(message(b"R", (first + 2).to_bytes(4) + b"v=" + b64encode(proof)))
    if not is_right:
        client.sendall(message(b"E", "S致命错误\0C28P01\0M用户密码认证失败\0\0".encode()))
    return is_right


def _scram(ask, first, password):
    mechanism, _, rest = ask(first, b"SCRAM-SM3\0\0").partition(b"\0")
    opening, salt = rest[4:].removeprefix(b"n,,"), os.urandom(16)
    challenge = b"r=%bserver,s=%b,i=4096" % (opening.partition(b",r=")[2], b64encode(salt))
    closing, _, proof = ask(first + 1, challenge).partition(b",p=")
    exchange = b",".join([opening, challenge, closing])
    salted = hashlib.pbkdf2_hmac("sm3", password, salt, 4096)
    stored = hashlib.new("sm3", hmac.digest(salted, b"Client Key", "sm3")).digest()
    key = bytes(a ^ b for a, b in zip(b64decode(proof), hmac.digest(stored, exchange, "sm3"), strict=True))
    is_right = mechanism == b"SCRAM-SM3" and hashlib.new("sm3", key).digest() == stored
    return is_right, hmac.digest(hmac.digest(salted, b"Server Key", "sm3"), exchange, "sm3")
