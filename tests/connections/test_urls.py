from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kingbase_mcp.errors import SettingsError
from kingbase_mcp.settings.sources import load_settings


def read(**env):
    return load_settings({}, {"DB_NAME": "kingbase"} | env, None)


def place(settings):
    return ",".join(map(str, settings.addresses)) + "/" + settings.db_name


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("postgres://h", "h:5432/kingbase"),
        (" KINGBASE://h/a%20b\n", "h:54321/a b"),
        ("postgresql+psycopg2://u@h:1/d", "h:1/d"),
        ("postgresql://[::1]:7,b/d", "[::1]:7,b:5432/d"),
        ("postgresql://%2Ftmp/d", "/tmp:5432/d"),
        ("postgresql:///?host=/run/pg&port=7&dbname=d", "/run/pg:7/d"),
        ("jdbc:kingbase8://a:1,b:2/d?useUnicode=true&characterEncoding=GBK&useSSL=false&", "a:1,b:2/d"),
    ],
)
def test_where_a_url_leads(url, expected):
    assert place(read(DB_URL=url)) == expected


def test_a_pasted_jdbc_url_keeps_the_options_that_matter():
    url = "jdbc:kingbase8://h/d?user=a@b&password=p@s/s#+?&currentSchema=app,sys_catalog&ssl=true"
    settings = read(DB_URL=url)
    assert (place(settings), settings.db_user, settings.db_schema) == ("h:54321/d", "a@b", "app,sys_catalog")
    assert (settings.db_password.get_secret_value(), settings.db_sslmode) == ("p@s/s#+?", "verify-full")
    assert read(DB_URL=url + "&sslfactory=com.kingbase8.ssl.NonValidatingFactory").db_sslmode == "require"


@given(st.text("@#/?:%&=[] xyz7密", min_size=1), st.sampled_from(["", "?sslmode=disable"]))
def test_a_password_needs_no_encoding(password, query):
    password = password.replace("%7", "%x")  # That would be an escape.
    settings = read(DB_URL=f"kingbase://u:{password}@h:1/d{query}")
    assert (settings.db_password.get_secret_value(), place(settings)) == (password, "h:1/d")


@given(st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0\ufffd"), min_size=1))
def test_an_encoded_user_and_password_come_out_as_they_were(text):
    settings = read(DB_URL="postgres://{0}:{0}@h/d".format(quote(text, safe="")))
    assert (settings.db_user, settings.db_password.get_secret_value()) == (text, text)


@pytest.mark.parametrize(
    ("env", "said"),
    [
        ({"DB_URL": "kingbase://u:hunter2"}, "DB_URL: write kingbase://"),
        ({"DB_URL": "kingbase://u:hunter2@h/d@elsewhere"}, "%40"),
        ({"DB_URL": "kingbase://u:hunter2&user=x@h/d"}, "%26"),
        ({"DB_URL": "kingbase://h/d?password=hunter2&hunter2"}, "%26"),
        ({"DB_URL": "kingbase://u:hunter2@h/d?ssl_mode=require"}, "option ssl_mode is not"),
        ({"DB_URL": "kingbase://h/d?password=a&hunter2=b"}, "option number 2"),
        ({"DB_URL": "kingbase://u:1/a?hunter2=b&user=c@h/d"}, "option number 1"),
        ({"DB_URL": "kingbase://h/d?service=hunter2"}, "option service"),
        ({"DB_URL": "sqlite:///f.db?key=hunter2"}, "option key"),
        ({"DB_URL": "sqlite:///f.db?mode=memory"}, "option mode"),
        ({"DB_URL": "kingbase://u:hunter2@h/d?sslmode=hunter2"}, "DB_SSLMODE"),
        ({"DB_URL": "kingbase://u:hunter2@h:99999/d"}, "DB_PORT"),
        ({"DB_URL": "host=h password=hunter2"}, "DB_URL"),
        ({"DB_HOST": "kingbase://u:hunter2@h"}, "DB_URL"),
        ({"DB_HOST": "a,b,c", "DB_PORT": "1,2"}, "one for each"),
        ({"DB_HOST": "a:99999"}, "DB_HOST"),
        ({"DB_PASSWORD_FILE": "hunter2"}, "DB_PASSWORD_FILE: cannot read"),
        ({"DB_SSLROOTCERT": "nowhere.crt"}, "DB_SSLROOTCERT: cannot read"),
        ({"DB_SSLMODE": "verify-ca"}, "DB_SSLROOTCERT"),
        ({"DB_SSLROOTCERT": "system", "DB_SSLMODE": "verify-ca"}, "verify-full"),
    ],
)
def test_a_bad_value_is_named_and_not_repeated(env, said):
    with pytest.raises(SettingsError, match=said) as raised:
        read(**env)
    assert "hunter2" not in str(raised.value)


def test_hosts_share_a_port_or_have_their_own():
    assert place(read(DB_HOST="a, b:7,::1", DB_PORT="1")) == "a:1,b:7,[::1]:1/kingbase"
    assert place(read(DB_HOST="a,b", DB_PORT="1,2")) == "a:1,b:2/kingbase"


@pytest.mark.parametrize(
    "option",
    [
        "hostaddr=10.0.0.1", "gssencmode=require", "requirepeer=postgres", "ssl_min_protocol_version=TLSv1.3",
        "sslcrl=x", "require_auth=md5", "readOnly=true", "sslaccept=strict", "useSSL=true", "ssl=maybe",
        "sslfactory=com.example.Pinned", "replication=database", "socketFactory=x", "timezone=UTC",
    ],
)  # fmt: skip
def test_an_option_that_would_matter_is_refused_by_name(option):
    with pytest.raises(SettingsError, match=f"option {option.partition('=')[0]} is not supported"):
        read(DB_URL=f"postgresql://u:p@h/d?{option}")


def test_harmless_options_change_nothing():
    options = (
        "connect_timeout=5&gssencmode=disable&ssl_min_protocol_version=TLSv1.2&ApplicationName=x&ssl=false"
        "&reWriteBatchedInserts=true&pgbouncer=true&connection_limit=1&pool_max_conns=4&keepalives_idle=9"
    )
    plain, tuned = read(DB_URL="postgres://h/d"), read(DB_URL=f"postgres://h/d?{options}")
    assert tuned.model_dump(exclude={"db_url"}) == plain.model_dump(exclude={"db_url"})


@pytest.mark.parametrize(
    ("option", "setting", "value"),
    [
        ("sslmode=no-verify", "db_sslmode", "require"),
        ("ssl=require", "db_sslmode", "require"),
        ("sslmode=disable&ssl=true", "db_sslmode", "disable"),
        ("channelBinding=require", "db_channel_binding", "require"),
        ("target_session_attrs=read-write", "db_target_session_attrs", "primary"),
        ("targetServerType=preferSecondary", "db_target_session_attrs", "prefer-standby"),
    ],
)
def test_other_drivers_spellings_are_honoured(option, setting, value):
    assert getattr(read(DB_URL=f"postgres://h/d?{option}"), setting) == value
