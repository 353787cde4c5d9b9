"""`snapshot`: keeps a schema's definitions, for `kb_diff` to compare with later."""

from argparse import ArgumentParser, Namespace
from datetime import UTC, datetime
from pathlib import Path

from kingbase_mcp.access import LOCAL_CALLER
from kingbase_mcp.cli.options import settings_from
from kingbase_mcp.cli.startup import assemble, run_service
from kingbase_mcp.engines.base import Engine
from kingbase_mcp.errors import Failure, SettingsError
from kingbase_mcp.migration.snapshots import VERSION, Snapshot, save, snapshot_path


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="an earlier snapshot of this name is replaced")
    parser.add_argument("--schema", help="by default, the first on the search path")
    parser.add_argument("--database", help="by default, the first of the configuration file")


def run(options: Namespace) -> int:
    settings = settings_from(options)
    try:
        if not (path := snapshot_path(settings.make_state_dir(), options.name)):
            raise SettingsError("a snapshot's name is up to 60 letters, digits, _, . and -")
        service = assemble(settings)
        database = options.database or next(iter(service.databases))
        if database not in service.databases:
            raise SettingsError(f"--database should be one of {', '.join(service.databases)}")
        engine = service.databases[database].engine_for(LOCAL_CALLER)
        return run_service(service, _take(engine, database, options.schema, path))
    except OSError as error:
        raise Failure(f"STATE_DIR cannot keep the snapshot: {error}") from None


async def _take(engine: Engine, database: str, typed: str | None, path: Path) -> None:
    schemas = [str(row[0]) for row in (await engine.catalog.schemas()).rows]
    if path.stem.lower() in map(str.lower, schemas):
        raise Failure(f"{path.stem} is a schema, which kb_diff would take it for. Choose another name.")
    on_path = (name for name in await engine.catalog.search_path() if name in schemas)
    schema = await engine.catalog.exact_schema(typed or next(on_path, "public"))
    definitions = await engine.schema_reader.schema(schema)
    save(path, Snapshot(VERSION, database, datetime.now(UTC).isoformat(timespec="seconds"), definitions))
    print(f"Saved {database}:{schema} to {path}. Compare: kb_diff source={schema} target={path.stem}")
