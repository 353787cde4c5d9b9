"""Reads the model-labelled schemas and questions.

A table is one line, `name comment: column comment, ...`.
A `*` marks the primary key, and `>table` a foreign key.
"""

import re
import tomllib
from pathlib import Path

from kingbase_mcp.model.schema import ForeignKey, Item, Name

HALVES = ("tuning", "held_out")
COLUMN = re.compile(r"(\w+)(\*)?(?:>(\w+))?(?: (.+))?")


def read_tables(schema, text):
    tables, references = {}, []
    for line in text.strip().splitlines():
        heading, _, columns = line.strip().partition(": ")
        name, _, comment = heading.partition(" ")
        names, stars, targets, remarks = zip(
            *(COLUMN.fullmatch(column).groups() for column in columns.split(", ")), strict=True
        )
        key = [column for column, star in zip(names, stars, strict=True) if star]
        types = ["text"] * len(names)
        tables[name] = Item(schema, name, "table", comment or None, names, types, remarks, key, [])
        references += [(name, *pair) for pair in zip(names, targets, strict=True) if pair[1]]
    for name, column, target in references:
        tables[name].foreign_keys.append(
            ForeignKey([column], Name(schema, target), tables[target].primary_key)
        )
    return list(tables.values())


def load():
    """Every schema as one database, and for each half its questions with the tables that they need."""
    items, questions = [], {half: [] for half in HALVES}
    for half in HALVES:
        for path in sorted(Path(__file__).with_name(half).glob("*.toml")):
            data = tomllib.loads(path.read_text("utf-8"))
            items += read_tables(path.stem, data["tables"])
            questions[half] += [
                (question, {Name(path.stem, name) for name in needed.split()})
                for question, needed in data["questions"].items()
            ]
    return items, questions
