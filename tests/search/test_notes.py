import sqlite3
import subprocess
from contextlib import closing

import pytest

from kingbase_mcp.errors import SettingsError
from kingbase_mcp.settings.notes import read_notes
from kingbase_mcp.settings.sources import load_settings
from tests.support.client import COMMAND, serve

SCHEMA = """
CREATE TABLE film (id int PRIMARY KEY, fee int, state int, boss int, deleted int, kind text, status text);
CREATE TABLE crew (id int PRIMARY KEY, wage int);
CREATE TABLE codes (t text, v text, l text);
INSERT INTO codes VALUES ('film_kind', 'a', 'Action'), ('film_kind', 'a', 'Action'), ('onoff', '0', '正常');
"""
TOML = """
[dictionary]
table = "codes"
type = "t"
code = "v"
label = "l"

[tables."*".columns]
status = { dictionary = "onoff" }

[tables.FILM]
about = "What we lend."
synonyms = ["flick", "片子"]
filter = "deleted = 0"
joins = ["boss = crew.id"]
columns.fee = "Takings for one loan."
columns.state = { codes = { 0 = "shelved", 1 = "withdrawn" } }

[[examples]]
question = "What does the payroll come to?"
sql = "SELECT sum(wage) FROM crew"
"""
MARKDOWN = """
# Our notes

## Dictionary: codes
- type: t
- code: v
- label: l

## *
### status
- dictionary: onoff

## `FILM`
What we
lend.
- **Synonyms**: flick，片子
- filter: `deleted = 0`
- join: `boss = crew.id`
- fee: Takings for one loan.

### FILM.state
- codes: 0 = shelved, 1 = withdrawn

## Example: What does the payroll come to?
```sql
SELECT sum(wage) FROM crew
```
"""


def write(folder, text, name="notes.toml"):
    (folder / name).write_text(text, "utf-8")
    return folder / name


@pytest.fixture(scope="module")
def studio(postgres):
    with postgres.scratch(SCHEMA) as database:
        yield database


@pytest.fixture(params=["postgres", "sqlite"])
def env(request, studio, tmp_path):
    notes = {"NOTES_FILE": str(write(tmp_path, TOML))}
    if request.param == "postgres":
        return studio.env | notes
    with closing(sqlite3.connect(tmp_path / "studio.db")) as connection:
        connection.executescript(SCHEMA)
    return {"DB_URL": f"sqlite:///{tmp_path}/studio.db"} | notes


@pytest.mark.parametrize("space", [" ", "\xa0"])
def test_markdown_says_the_same_as_toml(tmp_path, space):
    markdown = write(tmp_path, MARKDOWN.replace(" ", space), "notes.md")
    assert read_notes(markdown) == read_notes(write(tmp_path, TOML))


def test_search_ranks_by_the_notes(env):
    with serve(env) as client:
        for query in "flicks", "片子", "takings", "withdrawn":
            hit, condition, *rest = client.ok("kb_search", query=query).split("\n")
            assert ".film" in hit and hit.endswith("-- What we lend.")
            assert condition == "  always filter: deleted = 0"
            assert rest[-2:] == ["joins from the notes:", "film.boss = crew.id"]
        reply = client.ok("kb_search", query="payroll")
        assert ".crew" in reply.split("\n")[0] and reply.endswith("SELECT sum(wage) FROM crew")


def test_descriptions_show_the_notes_and_the_dictionarys_labels(env):
    with serve(env) as client:
        lines = client.ok("kb_describe_table", table="film").split("\n")
        assert [line.partition(" -- ")[2] for line in lines if " -- " in line] == [
            "What we lend.; also called flick, 片子",
            "Takings for one loan.",
            "0=shelved, 1=withdrawn",
            "a=Action",
            "0=正常",
        ]
        assert lines[-2:] == ["join: boss = crew.id", "always filter: deleted = 0"]
        assert client.ok("kb_describe_table", table="crew").endswith("SELECT sum(wage) FROM crew")


def test_no_note_shows_what_the_account_may_not_read(studio, tmp_path):
    grants = "GRANT SELECT (id, boss, kind) ON film TO {role}; GRANT SELECT (id) ON crew TO {role}"
    notes = write(tmp_path, TOML.replace("crew.id", "crew.wage"))
    with studio.account(grants) as reader, serve(reader.env | {"NOTES_FILE": str(notes)}) as client:
        text = client.ok("kb_describe_table", table="film, crew") + client.ok("kb_search", query="film crew")
        assert "What we lend" in text
        for withheld in "Takings", "shelved", "Action", "always filter", "crew.wage", "payroll":
            assert withheld not in text
        assert client.ok("kb_search", query="takings payroll").startswith("No name")


def test_sql_in_the_notes_never_writes(studio, tmp_path):
    notes = write(tmp_path, TOML.replace("SELECT sum(wage) FROM crew", "DELETE FROM codes"))
    with serve(studio.env | {"NOTES_FILE": str(notes), "ACCESS_MODE": "admin"}) as client:
        assert "DELETE" not in client.ok("kb_describe_table", table="codes")
    assert studio.value("SELECT count(*) FROM codes") == "3"


def test_an_edit_shows_in_the_next_call(env, tmp_path):
    with serve(env) as client:
        assert client.ok("kb_search", query="zebra").startswith("No name")
        write(tmp_path, 'tables.crew = "zebra"')
        assert ".crew" in client.ok("kb_search", query="zebra")
        write(tmp_path, "tables.secret = 1")
        error = client.error("kb_search", query="zebra")
        assert "NOTES_FILE" in error and "secret" not in error


def test_check_reports_notes_on_what_is_gone(env, tmp_path):
    def check():
        done = subprocess.run(
            [*COMMAND, "check"], env=env, capture_output=True, encoding="utf-8", cwd=tmp_path
        )
        return done.returncode, [
            line.split(None, 1)[1] for line in done.stdout.split("\n") if line.startswith("  notes")
        ]

    assert check() == (0, ["ok"])
    stale = TOML + '[tables.gone]\nabout = "x"'
    for name in "fee", "deleted", "boss", "wage", "onoff":
        stale = stale.replace(name, f"old_{name}")
    write(tmp_path, stale)
    status, faults = check()
    assert status == 1
    for fault, name in zip(
        faults, ["old_fee", "old_boss", "old_deleted", "gone", "old_onoff", "old_wage"], strict=True
    ):
        assert fault.startswith("FAILED") and name in fault


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("n.toml", "[tables.a]\nsynonym = 'b'", "tables.a.synonym: is not a known key"),
        ("n.toml", "[tables.a]\njoins = ['b']", "should be like"),
        ("n.toml", "version = 2", "version"),
        ("n.toml", "# a" * 400_000, "the limit is"),
        ("n.toml", "## a\nprose", "not valid TOML"),
        ("n.md", "prose", "has no notes"),
        ("n.md", "## Example: a\n```\nSELECT 1", "not closed"),
        ("n.md", "## Example: a", "examples.0.sql"),
    ],
    ids=range(8),
)
def test_a_mistake_stops_the_start_and_is_named(tmp_path, name, text, cause):
    with pytest.raises(SettingsError, match=f"NOTES_FILE.*{cause}"):
        load_settings({}, {"NOTES_FILE": str(write(tmp_path, text, name))}, None)
