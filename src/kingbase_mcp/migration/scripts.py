"""SQL that creates objects, or turns one schema into another, for either product."""

from collections.abc import Sequence

from kingbase_mcp.migration.comments import comment
from kingbase_mcp.migration.differences import Differences
from kingbase_mcp.migration.postgres import Migration
from kingbase_mcp.migration.sqlite import SqliteMigration
from kingbase_mcp.migration.statements import Statements
from kingbase_mcp.model.objects import Definitions, SchemaObject
from kingbase_mcp.sql.syntax import Syntax


def migration(differences: Differences, target: Definitions, syntax: Syntax) -> list[str]:
    """Its steps: each a statement or a comment."""
    notes = [*map(comment, differences.notes)]
    if target.is_sqlite:
        return [*notes, *SqliteMigration(differences).steps()]
    return [*notes, *Migration(differences, Statements(syntax, target.account)).steps()]


def creation(objects: Sequence[SchemaObject], within: Definitions, syntax: Syntax) -> list[str]:
    """Creates `objects`, where all else that they use exists. So the server can check their bodies."""
    steps = migration(Differences({found.key: found for found in objects}, {}), within, syntax)
    return [step for step in steps if not step.startswith("SET ")]
