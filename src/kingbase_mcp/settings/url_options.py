"""The options of a URL. Each is honoured, known to be harmless, or refused."""

import re
from collections.abc import Mapping, Sequence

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


def server_options(pairs: Sequence[tuple[str, str]]) -> dict[str, str]:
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
