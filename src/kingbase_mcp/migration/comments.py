"""The comments in a script."""

from kingbase_mcp.model.objects import Key

MASKED = "-- Check: a credential in this is masked as ********. Put it back before you run this."


def comment(text: str) -> str:
    """A name may hold a line break, which must not end the comment."""
    return "-- " + " ".join(text.splitlines())


def destructive(key: Key, renamed_to: str = "") -> str:
    """`renamed_to` is the statement that would rename it instead."""
    what = ".".join(filter(None, [key.table, key.name]))
    lost = comment(f"DESTRUCTIVE: drops {key.kind} {what} and its data.")
    return (
        f"{lost}\n{comment(f'Likely a rename. If so, first run {renamed_to}; and compare again.')}"
        if renamed_to
        else lost
    )
