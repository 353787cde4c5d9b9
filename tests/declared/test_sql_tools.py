import subprocess

import mcp_types as types
import pytest

from tests.support.client import COMMAND, ERAS, read_table
from tests.support.postgres import free_port

FIND = """
[tools.find]
description = "Orders"
sql = "SELECT id FROM orders WHERE customer = $1 AND total >= $2 AND placed_on >= $3 ORDER BY id LIMIT $4"
parameters = [
    { name = "schema", description = "Customer", max_length = 20 },
    { name = "least", type = "number", default = 0.10, minimum = 0 },
    { name = "since", type = "date", default = 2020-01-01 },
    { name = "count", type = "integer", description = "Rows", default = 5, minimum = 1, maximum = 9 },
]
"""
WRITES = """
[tools.add]
description = "Add"
sql = "INSERT INTO orders (id, customer) VALUES ($1, 'new')"
parameters = [{ name = "id", type = "integer" }]
[tools.rename]
description = "Rename"
sql = "UPDATE orders SET customer = 'renamed' WHERE id = 1"
[tools.purge]
description = "Purge"
sql = "WITH gone AS (DELETE FROM orders RETURNING id) SELECT * FROM gone"
"""


@pytest.fixture(params=["postgres", "sqlite"])
def declare(request, project):
    """Writes SQL with $1 for either engine, and gives a way to read from a second connection."""
    shop = request.getfixturevalue("shop") if request.param == "postgres" else None

    def write(toml, **keys):
        if shop:
            project.write(toml, url=shop.url, **keys)
            return shop.value
        project.write(toml.replace("$", "?"), **keys)
        return lambda sql: str(project.sql(sql)[0][0])

    return write


def ids(text):
    return [int(row[0]) for row in read_table(text)[1:]]


def test_values_are_typed_and_bound(project, declare):
    declare(FIND)
    with project.serve() as server:
        assert ids(server.ok("find", schema="Ann")) == [1, 3]
        assert ids(server.ok("find", schema="张三", least=None)) == [2]
        assert ids(server.ok("find", schema="Ann", least="10.5")) == [1]
        assert ids(server.ok("find", schema="Ann", since="2026-02-01")) == [3]
        assert ids(server.ok("find", schema="Ann", count="1")) == [1]
        assert ids(server.ok("find", schema="' OR ''='")) == []
    entry = project.audit()[0]
    assert (entry["tool"], entry["database"], entry["rows"]) == ("find", "shop", 2)
    assert entry["statement"].startswith("SELECT id FROM orders")


def test_filler_is_unset_only_where_it_cannot_be_meant(project):
    toml = """
    [tools.echo]
    description = "Echo"
    sql = "SELECT ?, ?, ?, ?"
    parameters = [
        { name = "any", type = "integer", default = 5 },
        { name = "positive", type = "integer", default = 5, minimum = 1 },
        { name = "text", default = "a" },
        { name = "choice", default = "a", enum = ["a", "b"] },
    ]
    """
    with project.write(toml).serve() as server:
        text = server.ok("echo", any=0, positive=0, text="", choice="", toolCallId="x")
        assert read_table(text)[1] == ["0", "5", "", "a"]
        assert read_table(server.ok("echo", any=""))[1][0] == "5"


def test_bad_values_are_refused(project):
    with project.write(FIND.replace("$", "?")).serve() as server:
        assert "schema: Field required" in server.error("find")
        for wrong, message in [
            ({"count": 10}, "count: should be at most 9"),
            ({"count": True}, "count: should be a number"),
            ({"count": 1.5}, "count: Input should be a valid integer"),
            ({"least": -1}, "least: should be at least 0"),
            ({"least": "NaN"}, "least: Input should be a finite number"),
            ({"since": 5}, "since: should be a date like"),
            ({"schema": "x" * 21}, "schema: should be at most 20 characters"),
            ({"schema": "a\0b"}, "NUL"),
            ({"database": "other"}, "database: no such argument"),
        ]:
            assert message in server.error("find", **{"schema": "Ann"} | wrong)


def test_schema_is_plain_and_tells_ranges_and_defaults(project):
    with project.write(FIND.replace("$", "?")).serve() as server:
        assert server.tools()["find"].input_schema == {
            "type": "object",
            "properties": {
                "schema": {"type": "string", "description": "Customer (at most 20 characters)"},
                "least": {"type": "number", "description": "at least 0, default 0.10"},
                "since": {"type": "string", "description": "YYYY-MM-DD, default 2020-01-01"},
                "count": {"type": "integer", "description": "Rows (at least 1, at most 9, default 5)"},
            },
            "required": ["schema"],
        }


def test_enums_optional_values_and_arrays(project, shop):
    toml = """
    [tools.echo]
    description = "Echo"
    sql = "SELECT $1::text, $2::int, $3::bool, $4::numeric, unnest($5::text[])"
    parameters = [
        { name = "kind", enum = ["a", "b"], required = false },
        { name = "size", type = "integer", enum = [1, 2], default = 2 },
        { name = "flag", type = "boolean", default = false },
        { name = "exact", type = "number", required = false },
        { name = "names", type = "array", default = ["x"] },
    ]
    """
    with project.write(toml, url=shop.url).serve() as server:
        properties = server.tools()["echo"].input_schema["properties"]
        assert properties["kind"] == {"type": "string", "enum": ["a", "b"]}
        assert properties["size"] == {"type": "integer", "description": "one of 1 2, default 2"}
        assert properties["names"]["items"] == {"type": "string"}
        assert read_table(server.ok("echo"))[1:] == [[None, "2", "f", None, "x"]]
        exact, names = "12345678901234567890.123456789", ['a,"b"}', "NULL", "\\", ""]
        rows = read_table(server.ok("echo", kind="b", size="1", flag="true", exact=exact, names=names))[1:]
        assert rows == [["b", "1", "t", exact, name] for name in names]
        assert "kind: should be one of a, b" in server.error("echo", kind="c")


def test_array_on_sqlite_is_json(project):
    toml = """
    [tools.some]
    description = "Some"
    sql = "SELECT id FROM orders WHERE id IN (SELECT value FROM json_each(?))"
    parameters = [{ name = "ids", type = "array", items = "integer" }]
    """
    with project.write(toml).serve() as server:
        assert ids(server.ok("some", ids=[3, "1"])) == ids(server.ok("some", ids="[1, 3]")) == [1, 3]


def test_reply_keeps_to_the_budget(project):
    with project.write("max_rows = 1" + FIND.replace("$", "?")).serve() as server:
        assert "(1 row, truncated at 1 rows" in server.ok("find", schema="Ann")


def test_annotations_and_levels_need_no_database(project):
    project.write(FIND + WRITES, url=f"kingbase://u@127.0.0.1:{free_port()}/down", mode="readwrite")
    with project.serve({"TOOLS": "find,add,rename,purge"}) as server:
        hints = {
            n: (t.annotations.read_only_hint, t.annotations.destructive_hint)
            for n, t in server.tools().items()
        }
        assert hints == {"find": (True, False), "add": (False, False), "rename": (False, True)}
        assert "needs access mode full" in server.error("purge")


def test_write_is_previewed_then_confirmed_once(project, declare):
    value = declare(WRITES, mode="readwrite")
    count = "SELECT count(*) FROM orders"
    with project.serve() as server:
        assert "confirmed: true" in server.ok("add", id=4, confirmed=True)
        server.ok("add", id=5, confirmed=True)
        assert value(count) == "3"
        server.ok("add", id=4, confirmed=True)
        assert value(count) == "4"
        server.ok("rename")
        assert "Not run" not in server.ok("rename", confirmed=True)
        assert "Not run" in server.ok("rename", confirmed=True)


@pytest.mark.parametrize("era", ERAS)
@pytest.mark.parametrize("agrees", [True, False])
def test_person_decides(project, era, agrees):
    async def answer(context, params):
        return types.ElicitResult(action="accept", content={"approve": agrees})

    project.write(WRITES.replace("$", "?"), mode="readwrite")
    with project.serve(mode=era, elicitation_callback=answer) as server:
        assert server.call("rename", confirmed=True).failed != agrees
    assert project.sql("SELECT customer FROM orders WHERE id = 1") == [("renamed" if agrees else "Ann",)]


def test_guard_has_the_last_word(project, shop):
    shop.run("CREATE FUNCTION wipe() RETURNS void LANGUAGE sql AS 'DELETE FROM orders'")
    toml = """
    [tools.hidden]
    description = "Looks like a read"
    sql = "SELECT wipe()"
    [tools.open]
    description = "Says that it writes"
    sql = "SELECT wipe()"
    access_mode = "full"
    [tools.file]
    description = "Reads a file"
    sql = "SELECT pg_read_file('PG_VERSION')"
    """
    with project.write(toml, url=shop.url, mode="admin").serve({"SKIP_CONFIRM": "true"}) as server:
        assert 'access_mode = "full"' in server.error("hidden")
        assert "pg_read_file" in server.error("file")
        assert shop.value("SELECT count(*) FROM orders") == "3"
        assert not server.tools()["open"].annotations.read_only_hint
        server.ok("open")
        assert shop.value("SELECT count(*) FROM orders") == "0"


@pytest.mark.parametrize(("top", "env"), [("", {"TOOLS": "find"}), ("built_in_tools = false\n", {})])
def test_only_declared_tools_keeps_the_schema_back(project, top, env):
    project.write(top + FIND.replace("$", "?"), url=None)
    with project.serve(env | {"DB_URL": f"sqlite:///{project.folder}/shop.db"}) as server:
        assert list(server.tools()) == ["find"]
        assert ids(server.ok("find", schema="Ann")) == [1, 3]
        assert not server.ask("list_resource_templates").resource_templates
        assert not server.ask("list_prompts").prompts
        ref = types.PromptReference(name="kb_query_prompt")
        assert server.ask("complete", ref, {"name": "table", "value": ""}).completion.values == []


def test_check_prepares_every_statement_and_runs_none(project, declare):
    def check():
        command = [*COMMAND, "--config", project.config, "check"]
        done = subprocess.run(command, capture_output=True, encoding="utf-8")
        return done.returncode, " ".join(done.stdout.split())

    toml = (
        FIND
        + WRITES.partition("[tools.purge]")[0]
        + '[tools.drop]\ndescription = "d"\nsql = "DROP TABLE orders"\n'
    )
    value = declare(toml, mode="readwrite")
    status, report = check()
    assert status == 0, report
    assert "tools.find ok tools.add ok tools.rename ok" in report and "needs access mode admin" in report
    assert value("SELECT count(*) FROM orders WHERE customer <> 'renamed'") == "3"
    declare(toml.replace("customer", "custom") + '[resources.r]\nuri = "a://b"\nsql = "SELECT * FROM gone"')
    status, report = check()
    assert status == 1 and "4 failed" in report and "resources.r FAILED" in report


def test_check_does_not_blame_a_domain_for_its_own_null(project, shop):
    shop.run("CREATE DOMAIN code AS text NOT NULL; CREATE TABLE codes (c code)")
    toml = (
        '[tools.t]\ndescription = "d"\nsql = "INSERT INTO codes VALUES ($1)"\nparameters = [{ name = "c" }]'
    )
    project.write(toml, url=shop.url, mode="readwrite")
    subprocess.run([*COMMAND, "--config", project.config, "--tools", "t", "check"], check=True)


def test_optional_filters_need_no_casts(project, shop):
    toml = """
    [tools.find]
    description = "Orders"
    sql = '''SELECT id FROM orders WHERE ($1 IS NULL OR customer LIKE '%' || $1) AND '$1 IS NULL' > ''
      AND ($2 IS NULL OR id = ANY($2)) AND (placed_on > $3 OR $3 IS NULL) AND ($4 is null OR total > $4)
      ORDER BY id'''
    parameters = [
        { name = "who", required = false },
        { name = "ids", type = "array", items = "integer", required = false },
        { name = "since", required = false },
        { name = "over", type = "number", required = false },
    ]
    """
    with project.write(toml, url=shop.url).serve() as server:

        def found(**arguments):
            return "".join(row[0] for row in read_table(server.ok("find", **arguments))[1:])

        assert found() == "123"
        assert found(who="nn") == "13"
        assert found(ids=[2, 3], over=7.5) == "2"
        assert found(since="2026-02-15") == "3"


@pytest.mark.parametrize(
    "sql", ["SELECT q'[it's]', $1", "SELECT 1 AS `it's`, $1", "SELECT 1 AS [a;b], $1", "SELECT :1"]
)
def test_kingbase_quoting_does_not_stop_the_start(project, shop, sql):
    toml = f'[tools.t]\ndescription = "T"\nsql = "{sql}"\nparameters = [{{ name = "a" }}]'
    with project.write(toml, url=shop.url).serve() as server:
        assert server.tools()["t"].annotations.read_only_hint
        assert server.call("t", a="1").failed  # This server is PostgreSQL.


@pytest.mark.parametrize(
    ("env", "mode", "way"),
    [
        ({}, "readwrite", """That takes access_mode = "full" in the server's [databases.shop]."""),
        ({"ACCESS_MODE": "readwrite"}, "full", "That takes ACCESS_MODE=full on the server"),
    ],
)
def test_a_refusal_says_where_the_mode_is_set(project, env, mode, way):
    with project.write("", mode=mode).serve(env) as server:
        assert way in server.error("kb_execute", sql="DELETE FROM orders")
