"""DDL is undone by a script, which is written when the DDL runs, and later goes the way of any other."""

from kingbase_mcp.engines.base import Checked, Engine
from kingbase_mcp.engines.undo import conflict
from kingbase_mcp.migration.differences import compare
from kingbase_mcp.migration.scripts import migration
from kingbase_mcp.model.changes import Effects
from kingbase_mcp.model.images import Undo
from kingbase_mcp.model.result import count_of
from kingbase_mcp.model.reversal import exactly_named, fingerprint
from kingbase_mcp.model.schema import Name


def write_script(effects: Effects, engine: Engine) -> None:
    """Completes the recording of DDL that can be undone."""
    if not ((reversal := effects.reversal) and (recording := effects.recording)):
        return
    if reversal.rows > engine.settings.max_affected_rows:
        effects.recording, effects.no_undo = None, "putting its rows back would pass MAX_AFFECTED_ROWS"
        return
    lines = []
    for step in reversal.steps:
        if isinstance(step, str):
            lines.append(f"{step};")
        else:
            lines += migration(compare(step.wanted, step.present), step.present, engine.syntax)
    recording.script, effects.no_undo = "\n".join(lines), ""
    if reversal.by_key:
        recording.context["values"] = str(reversal.rows)
    if name := reversal.name:
        recording.context |= {"object schema": name.schema or "", "object": name.name, "left": reversal.left}


async def check_script(engine: Engine, undo: Undo) -> Checked:
    """Refuses if the object has changed since, or this is another database."""
    context = undo.recording.context
    await engine.writer.was_committed(undo.recording)  # which refuses on another database
    if "object" in context:
        name = Name(context["object schema"], context["object"])
        if fingerprint(exactly_named(await engine.schema_reader.named(name, ()), name)) != context["left"]:
            raise conflict(f"{name.name} has been created, altered or dropped since")
    checked = await engine.check(undo.recording.script)
    checked.undoes = undo.id
    if values := int(context.get("values", 0)):
        checked.notes = (
            f"The column had values in {count_of(values)}, which are found by their key. "
            "If fewer are updated, the other values are lost.",
        )
    return checked
