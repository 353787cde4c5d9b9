import json
import socket
import subprocess
import sys

import mcp_types as types
import pytest

from tests.support.client import spawn

OTHER = "CREATE SCHEMA hr; CREATE TABLE hr.staff (id int); INSERT INTO hr.staff VALUES (1), (2), (3)"


@pytest.fixture
def three(project, shop, postgres):
    with postgres.scratch(OTHER) as other:
        toml = f"""
        [databases.sales]
        url = "postgresql://{shop.user}@{shop.host}:{shop.port}/{shop.name}"
        password_env = "SALES_PASSWORD"
        [databases.people]
        url_env = "PEOPLE_URL"
        schema = "hr"
        access_mode = "full"
        max_rows = 2
        [databases.local]
        url = "sqlite:///shop.db"
        access_mode = "readwrite"
        """
        project.write(toml, url=None)
        yield {"SALES_PASSWORD": shop.password, "PEOPLE_URL": other.url, "SKIP_CONFIRM": "true"}, other


def test_each_database_has_its_own_mode_schema_and_limits(project, shop, three):
    env, other = three
    with spawn(env, "--config", str(project.config)) as server:
        assert server.tools()["kb_query"].input_schema["properties"]["database"]["enum"] == [
            "sales",
            "people",
            "local",
        ]
        assert "kb_execute_ddl" not in server.tools()
        for name in "sales", "people":
            assert f"Database {name}: PostgreSQL " in server.client.instructions
        assert len(server.rows("SELECT * FROM orders")) == 3
        assert len(server.rows("SELECT * FROM staff", database="people")) == 2
        assert server.ok("kb_query", sql="SELECT 1").endswith("\n-- database: sales")
        assert server.error("kb_query", sql="SELECT nope", database="local").endswith("\n-- database: local")
        update = "UPDATE orders SET customer = 'x'"
        assert "database: should be one of" in server.error("kb_execute", sql=update)
        assert "readwrite" in server.error("kb_execute", sql=update, database="sales")
        server.ok("kb_execute", sql=update, database="local")
        assert "full" in server.error("kb_execute", sql="DELETE FROM orders", database="local")
        server.ok("kb_execute", sql="DELETE FROM staff", database="people")
    assert shop.value("SELECT count(*) FROM orders WHERE customer = 'x'") == "0"
    assert project.sql("SELECT count(*) FROM orders WHERE customer = 'x'") == [(3,)]
    assert other.value("SELECT count(*) FROM hr.staff") == "0"


def test_resources_prompts_and_completion_know_every_database(project, shop, three):
    def read(uri):
        return server.ask("read_resource", uri).contents[0].text

    def tables(ref, **given):
        return server.ask("complete", ref, {"name": "table", "value": ""}, given).completion.values

    with project.serve(three[0]) as server:
        assert json.loads(read("kingbase://databases/local/status"))["product"] == "SQLite"
        assert shop.password not in read("kingbase://databases/people/config")
        assert "staff" in read("kingbase://databases/people/tables/hr/staff")
        prompt = server.ask("get_prompt", "kb_schema_overview", {"database": "people"})
        assert 'database="people"' in prompt.messages[0].content.text
        assert "staff" in prompt.messages[0].content.text
        template = types.ResourceTemplateReference(uri="kingbase://databases/people/tables/{schema}/{table}")
        assert tables(template) == ["staff"]
        assert tables(types.PromptReference(name="kb_query_prompt"), database="people") == ["staff"]
        assert tables(types.PromptReference(name="kb_query_prompt")) == ["orders"]


def test_silent_database_holds_up_no_other(project):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        project.write(f'[databases.silent]\nurl = "kingbase://u@127.0.0.1:{silent.getsockname()[1]}/x"')
        with project.serve() as server:
            assert server.rows("SELECT 1") == [["1"]]
            stuck = server.start("kb_query", sql="SELECT 1", database="silent")
            silent.settimeout(10)
            with silent.accept()[0]:
                assert server.rows("SELECT 2") == [["2"]]
                assert not stuck.done()
                silent.close()
            assert stuck.result().failed


def test_one_database_has_no_argument_and_takes_the_servers_limits(project):
    with project.write("", mode="admin").serve({"MAX_ROWS": "1", "ACCESS_MODE": "readonly"}) as server:
        assert "database" not in server.tools()["kb_query"].input_schema["properties"]
        assert len(server.rows("SELECT * FROM orders")) == 1
        assert "kb_execute" not in server.tools()


def test_neither_a_login_nor_a_higher_mode_is_inherited(project, shop):
    project.write(
        f'[databases.a]\nurl = "postgresql://{shop.user}@{shop.host}:{shop.port}/{shop.name}"', url=None
    )
    with project.serve({"DB_PASSWORD": shop.password, "ACCESS_MODE": "admin"}) as server:
        assert "kb_execute" not in server.tools()
        assert "password" in server.error("kb_query", sql="SELECT 1").lower()


def test_env_file_holds_the_named_variables(project, three):
    env_file = project.folder / "secrets.env"
    env_file.write_text("".join(f"{name}={value}\n" for name, value in three[0].items()))
    with spawn({}, "--config", str(project.config), "--env-file", str(env_file)) as server:
        assert server.rows("SELECT count(*) FROM orders") == [["3"]]


def test_nothing_of_this_is_imported_without_a_file():
    arguments = ["call", "kb_query", "sql=SELECT 1"]
    command = [sys.executable, "-X", "importtime", "-m", "kingbase_mcp", "--demo", *arguments]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "kingbase_mcp.tools" in imports and "kingbase_mcp.declared" not in imports
