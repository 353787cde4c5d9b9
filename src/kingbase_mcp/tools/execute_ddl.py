import asyncio
import re
from typing import Annotated

from pydantic import Field

from kingbase_mcp.access import Mode
from kingbase_mcp.errors import Refusal
from kingbase_mcp.tools.base import MAX_SQL_CHARACTERS, Arguments, Call, Reply, Schema, SqlText, tool
from kingbase_mcp.tools.execute import Confirmed


class ExecuteDdlArguments(Arguments):
    sql: Annotated[SqlText, Field(description="Statements or .sql file")]
    schema_: Schema = None
    confirmed: Confirmed = False


@tool("kb_execute_ddl", "Change the schema", Mode.ADMIN)
async def execute_ddl(call: Call, args: ExecuteDdlArguments) -> Reply:
    """Change the schema or grants, or run maintenance. The first call only previews the effect."""
    sql = args.sql
    if re.fullmatch(r"(?i)\S+\.sql", sql):  # No statement is one word with a dot in it.
        sql = call.statement = await asyncio.to_thread(_read_script, call, sql)
    return await call.write(await call.engine.check(sql, (), args.schema_), args.confirmed)


def _read_script(call: Call, name: str) -> str:
    from kingbase_mcp.files.folder import Folder  # Imported here to keep the start of the server quick.

    if not call.state.files_dir:
        raise Refusal("A script can be named as a file only where FILES_DIR is set. Send its text.")
    try:
        with Folder(call.state, call.caller).existing(name).open(encoding="utf-8-sig", newline="") as file:
            sql = file.read(MAX_SQL_CHARACTERS + 1)
    except OSError as error:
        raise Refusal(f"Cannot read {name}: {error.strerror}.") from None
    except UnicodeError:
        raise Refusal(f"{name} is not UTF-8 text. Save it as that.") from None
    if "\0" in sql:
        raise Refusal(
            f"{name} holds a NUL character, as UTF-16 or a binary dump does. Save it as UTF-8 text."
        )
    if len(sql) > MAX_SQL_CHARACTERS:
        raise Refusal(f"{name} has over {MAX_SQL_CHARACTERS:,} characters. Split it.")
    return sql
