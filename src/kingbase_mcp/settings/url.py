"""DB_URL as separate settings. No message repeats a part of it that may be a password."""

import re
from collections.abc import Mapping, Sequence
from urllib.parse import unquote

_SAME_NAME = "host port user password passfile options schema channel_binding target_session_attrs"
HONOURED = {
    **{name: f"db_{name}" for name in _SAME_NAME.split()},
    **{f"ssl{name}": f"db_ssl{name}" for name in ("mode", "rootcert", "cert", "key", "password")},
    "channelbinding": "db_channel_binding",
    "currentschema": "db_schema",
    "database": "db_name",
    "dbname": "db_name",
    "search_path": "db_schema",
    "targetservertype": "db_target_session_attrs",
    "username": "db_user",
}

# From here on, names are written without underscores and hyphens.
# They name the client, or tune its pool, waits, logs, buffers, prepared statements or its language's types.
_HARMLESS = re.compile(
    r"""(fallback)?applicationname | assumeminserverversion | (client|character)encoding | charset
    | allowencodingchanges | (connect|login|socket|pool|cancelsignal|sslresponse|tcpuser)timeout | tcpnodelay
    | (tcp)?keepalives?(idle|interval|count)? | connectionlimit | max(idle)?connectionlifetime | pgbouncer
    | pool(size|recycle|preping|healthcheckperiod|(max|min)(idle)?conns|maxconn(lifetime(jitter)?|idletime))
    | maxoverflow | (prepared)?statementcache(size|capacity|mode|queries|sizemib) | descriptioncachecapacity
    | defaultqueryexecmode | prefer(querymode|simpleprotocol) | prepare(threshold|dstatements)?
    | binary(parameters|transfer(enable|disable)?) | databasemetadatacachefields(mib)? | defaultrowfetchsize
    | adaptivefetch(minimum|maximum)? | maxresultbuffer | (max)?(send|receive)buffersize | unknownlength
    | logger(level|file) | logunclosedconnections | logservererrordetail | rewritebatched(inserts|statements)
    | stringtype | autosave | cleanupsavepoints | escapesyntaxcallmode | disablecolumnsanitiser
    | quotereturningidentifiers | hideunprivilegedobjects | groupstartupparameters | xmlfactoryfactory
    | hostrecheckseconds | loadbalancehosts | (min|max)?protocolversion | readonlymode | sslcompression
    | krbsrvname | kerberosservername | gss(lib|delegation|usedefaultcreds) | jaas(applicationname|login)
    | usespnego | sspiserviceclass | autoreconnect | zerodatetimebehavior | allowmultiqueries | servertimezone
    | allowpublickeyretrieval | asyncfallback | serverversion | uselibpqcompat | useunicode | supa""",
    re.VERBOSE,
)
_OFF = "false|0|no|off"
_HARMLESS_VALUES = {
    "gssencmode": "disable|allow|prefer",
    "readonly": _OFF,
    "replication": _OFF,
    "requiressl": _OFF,
    "sslaccept": "accept_invalid_certs",
    "sslcertmode": "allow",
    "sslfactory": r".*\.(NonValidating|LibPQ)Factory",
    "sslmaxprotocolversion": r"TLSv1\.3",
    "sslminprotocolversion": r"TLSv1(\.[12])?",
    "sslnegotiation": "postgres",
    "sslsni": "1",
    "usedispatch": _OFF,
    "usessl": _OFF,
}
"""With such a value, the option asks for no more than what happens anyway."""
_INSTEAD = {
    "hostaddr": "give the address as the host",
    "readonly": "use ACCESS_MODE=readonly",
    "service": "give its host, port, user and database",
    "statementtimeout": "use STATEMENT_TIMEOUT_MS",
    "timezone": "use DB_OPTIONS=-c timezone=...",
}
_SQLITE_HARMLESS = re.compile("uri|cache|timeout|checksamethread|detecttypes|busytimeout|connectionlimit")

DEFAULT_PORTS = {"postgresql": 5432, "postgres": 5432, "kingbase": 54321, "kingbase8": 54321}
FORM = "DB_URL: write kingbase://user:password@host:port/database"
ENCODE = "DB_URL: write @ / ? & in a password as %40 %2F %3F %26, or put it in DB_PASSWORD"

_SCHEME = re.compile(rf"(?:jdbc:)?({'|'.join(DEFAULT_PORTS)})(?:\+\w+)?://", re.IGNORECASE)
_KNOWN_OPTION = re.compile(rf"[?&](?:{'|'.join(HONOURED)}|application_?name)=", re.IGNORECASE)
_ADDRESS = re.compile(r"(?:\[([\w:.%]+)\]|([\w.%-]*))(?::([0-9]{1,5}))?")
_SQLITE = re.compile(r"sqlite:///(.+?)(?:\?(\w+=.*))?", re.IGNORECASE | re.DOTALL)


def _server_options(pairs: Sequence[tuple[str, str]]) -> dict[str, str]:
    found, given = {}, {name.lower(): value for name, value in pairs}
    for index, (name, value) in enumerate(pairs):
        if name.lower() in HONOURED:
            found[HONOURED[name.lower()]] = value
        elif name.lower() == "ssl" and (mode := _ssl_mode(given)):
            found.setdefault("db_sslmode", mode)
        elif value and not _is_harmless(_plain(name), value):
            raise _refusal(pairs, index)
    return found


def sqlite_opening(pairs: Sequence[tuple[str, str]]) -> str:
    """`rw`, `ro` or `immutable`."""
    given = set()
    for index, (name, value) in enumerate(pairs):
        option = f"{name}={value}".lower()
        if option == "mode=ro":
            given.add("ro")
        elif re.fullmatch("immutable=(true|1|yes|on)", option):
            given.add("immutable")
        elif not (
            re.fullmatch(f"mode=rwc?|immutable=({_OFF})", option) or _SQLITE_HARMLESS.fullmatch(_plain(name))
        ):
            raise _refusal(pairs, index)
    return next((opening for opening in ("immutable", "ro") if opening in given), "rw")


def _ssl_mode(given: Mapping[str, str]) -> str | None:
    value = given["ssl"].lower()
    if value in ("true", "1", ""):
        return "require" if given.get("sslfactory", "").endswith("NonValidatingFactory") else "verify-full"
    return value if re.fullmatch("disable|allow|prefer|require|no-verify|verify-(ca|full)", value) else None


def _is_harmless(name: str, value: str) -> bool:
    values = _OFF if name == "ssl" else _HARMLESS_VALUES.get(name)
    return bool(re.fullmatch(values, value, re.IGNORECASE) if values else _HARMLESS.fullmatch(name))


def _plain(name: str) -> str:
    return re.sub("[_-]", "", name.lower())


def _refusal(pairs: Sequence[tuple[str, str]], index: int) -> ValueError:
    """What follows a password, or comes before an @, may be a piece of a password that holds & or ?."""
    name = pairs[index][0]
    follows_password = any(re.search("pass|pwd", earlier, re.IGNORECASE) for earlier, _ in pairs[:index])
    if follows_password or any("@" in key + value for key, value in pairs[index:]) or not name.isidentifier():
        return ValueError(
            f"DB_URL: option number {index + 1} is not supported. If it is part of a password, "
            "write & as %26 and ? as %3F, or use DB_PASSWORD"
        )
    remedy = _INSTEAD.get(_plain(name), "take it out, or see the options in docs/connections.md")
    return ValueError(f"DB_URL: the option {name[:40]} is not supported as given; {remedy}")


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
    return {key: _decode(value) for key, value in (found | _server_options(_pairs(query))).items() if value}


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
