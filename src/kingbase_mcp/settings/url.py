"""DB_URL as separate settings. No message repeats a value from it, since it may hold a password."""

import re
from urllib.parse import unquote

from kingbase_mcp.settings.url_options import HONOURED, server_options, sqlite_opening

DEFAULT_PORTS = {"postgresql": 5432, "postgres": 5432, "kingbase": 54321, "kingbase8": 54321}
FORM = "DB_URL: write kingbase://user:password@host:port/database"
ENCODE = "DB_URL: write @ / ? & in a password as %40 %2F %3F %26, or put it in DB_PASSWORD"

_SCHEME = re.compile(rf"(?:jdbc:)?({'|'.join(DEFAULT_PORTS)})(?:\+\w+)?://", re.IGNORECASE)
_KNOWN_OPTION = re.compile(rf"[?&](?:{'|'.join(HONOURED)}|application_?name)=", re.IGNORECASE)
_ADDRESS = re.compile(r"(?:\[([\w:.%]+)\]|([\w.%-]*))(?::([0-9]{1,5}))?")
_SQLITE = re.compile(r"sqlite:///(.+?)(?:\?(\w+=.*))?", re.IGNORECASE | re.DOTALL)


def parse_url(url: str) -> dict[str, str]:
    url = url.strip()
    if url.lower().startswith("sqlite:"):
        return {"db_name": split_sqlite_url(url)[0]}
    if not (scheme := _SCHEME.match(url)):
        raise ValueError(f"{FORM}, or the same with postgresql://, or sqlite:///file.db")
    account, rest = _split_account(url[scheme.end() :])
    user, _, password = account.partition(":")
    place, _, query = rest.partition("?")
    servers, _, name = place.partition("/")
    addresses = [_ADDRESS.fullmatch(server) for server in servers.split(",")]
    if not all(addresses):
        raise ValueError(ENCODE if "@" in rest else FORM)
    default_port = str(DEFAULT_PORTS[scheme[1].lower()])
    found = {
        "db_host": ",".join(match[1] or match[2] for match in addresses if match),
        "db_port": ",".join(match[3] or default_port for match in addresses if match),
        "db_user": user,
        "db_password": password,
        "db_name": name,
    }
    return {key: _decode(value) for key, value in (found | server_options(_pairs(query))).items() if value}


def _split_account(text: str) -> tuple[str, str]:
    """At the last @ that is not in an option's value, so that a password needs no encoding."""
    option = _KNOWN_OPTION.search(text)
    at = text.rfind("@", 0, option.start() if option else len(text))
    account, rest = text[: max(at, 0)], text[at + 1 :]
    # The @ may as well be in the database's name, and then the password would go to the wrong host.
    if re.search("[/?]", account.partition(":")[0] if "/" in rest else account):
        raise ValueError(ENCODE)
    return account, rest


def split_sqlite_url(url: str) -> tuple[str, str]:
    """The path, and how the file is opened. A ? that starts no option is part of the path."""
    if not (match := _SQLITE.fullmatch(url.strip())):
        raise ValueError("DB_URL: write sqlite:///relative.db or sqlite:////absolute.db")
    pairs = _pairs(match[2] or "")
    # SQLAlchemy's way to pass options on.
    path = match[1].removeprefix("file:") if "uri" in dict(pairs) else match[1]
    return unquote(path), sqlite_opening(pairs)


def _pairs(query: str) -> list[tuple[str, str]]:
    pairs = [pair.partition("=") for pair in query.split("&") if pair]
    if not all(equals or name == "ssl" for name, equals, _ in pairs):
        raise ValueError(ENCODE)
    return [(name, value) for name, _, value in pairs]


def _decode(text: str) -> str:
    """Text with a % that starts no escape was not encoded at all."""
    decoded = unquote(text)
    return text if re.search("%(?![0-9A-Fa-f]{2})", text) or {"\0", "\ufffd"} & set(decoded) else decoded
