"""Reads what SQLite keeps only as the text of a CREATE statement: checks, constraints' names, comments."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise

from kingbase_mcp.engines.sqlite.phrases import Phrase, between_commas, fold, one_line, starting_at
from kingbase_mcp.model.schema import Column, Constraint
from kingbase_mcp.sql.lexer import ASCII_LOWER, tokenize
from kingbase_mcp.sql.quoting import show_name
from kingbase_mcp.sql.syntax import SQLITE, words

_CLAUSES = words("CONSTRAINT PRIMARY UNIQUE CHECK FOREIGN REFERENCES NOT NULL DEFAULT COLLATE AS")
_SAME_CLAUSE = {("SET", "NULL"), ("SET", "DEFAULT"), ("NOT", "NULL")}
_NO_ACTION = re.compile(r"ON (DELETE|UPDATE) NO ACTION ?", re.IGNORECASE)

_show = partial(show_name, syntax=SQLITE)


def from_keyword(key: str, sql: str) -> Phrase:
    # SQLite lets a last comment go unclosed, and the lexer does not.
    return starting_at(key, fold(tokenize(f"{sql}\n/**/", SQLITE)))


class TableDefinition:
    """Adds to the columns what only the CREATE TABLE says, and gathers its constraints and options."""

    def __init__(self, sql: str, columns: Sequence[Column]) -> None:
        self._sql, self._columns = sql, columns
        self.constraints: list[Constraint] = []
        self.autoincrement = False
        self._spellings = {column.name.translate(ASCII_LOWER): column.name for column in self._columns}
        body, *options = from_keyword("(", self._sql)
        self.options = one_line(options).upper()
        entries = list(between_commas(body.inside))
        for index, entry in enumerate(entries):
            if index < len(self._columns):
                self._read(entry[1:], self._columns[index])
            else:
                self._read(entry, None)
        comments = comments_in(sql)
        self.comment = comments.get(TABLE) or None
        for index, column in enumerate(columns):
            column.comment = comments.get(index) or None

    def _read(self, entry: Phrase, column: Column | None) -> None:
        own = [column.name] if column else []
        columns, name = own, ""
        for clause in _clauses(entry):
            key, brackets = clause[0].key, starting_at("(", clause)
            if key == "CONSTRAINT":
                name = clause[1].name
                continue
            if key in ("PRIMARY", "UNIQUE", "FOREIGN") and brackets:
                columns = [self._spelling(item) for item in between_commas(brackets[0].inside)]
            if key == "PRIMARY":
                self.autoincrement = "AUTOINCREMENT" in (part.key for part in (*clause, *clause[-1].inside))
            if key == "FOREIGN":
                continue
            if constraint := _constraint(name, columns, clause):
                self.constraints.append(constraint)
            elif column and key == "AS":
                column.generated = f"generated {one_line(brackets[:1])}"
            elif column and key == "COLLATE":
                column.type = f"{column.type} {one_line(clause[:2])}".lstrip()
            columns, name = own, ""

    def _spelling(self, item: Phrase) -> str:
        while item[0].inside:
            item = item[0].inside
        return self._spellings.get(item[0].name.translate(ASCII_LOWER), item[0].name)


def _clauses(entry: Phrase) -> Iterator[Phrase]:
    """Without a column's type, which comes before the first."""
    keys = ["", *(part.key for part in entry), ""]
    starts = [
        index
        for index, (before, key, after) in enumerate(zip(keys, keys[1:], keys[2:], strict=False))
        if key in _CLAUSES and (before, key) not in _SAME_CLAUSE and (key, after) != ("NOT", "DEFERRABLE")
    ]
    return (entry[start:end] for start, end in pairwise([*starts, len(entry)]))


def _constraint(name: str, columns: Sequence[str], clause: Phrase) -> Constraint | None:
    listed = ", ".join(map(_show, columns))
    match clause[0].key:
        case "CHECK":
            return Constraint(name, "check", columns, f"CHECK {one_line(clause[1:2])}")
        case "PRIMARY":
            return Constraint(
                name, "primary key", columns, f"PRIMARY KEY ({listed}) {_on_conflict(clause)}".rstrip()
            )
        case "UNIQUE":
            return Constraint(name, "unique", columns, f"UNIQUE ({listed}) {_on_conflict(clause)}".rstrip())
        case "REFERENCES":
            return Constraint(name, "foreign key", columns, f"FOREIGN KEY ({listed}) {_references(clause)}")
    return None


def _on_conflict(clause: Phrase) -> str:
    return one_line(starting_at("ON", clause)[:3])


def _references(clause: Phrase) -> str:
    target, rules = _show(clause[1].name), clause[2:]
    if rules and rules[0].key == "(":
        target += f"({', '.join(_show(item[0].name) for item in between_commas(rules[0].inside))})"
        rules = rules[1:]
    return f"REFERENCES {target} {_NO_ACTION.sub('', one_line(rules))}".rstrip()


TABLE = -1
"""Stands for the table, whose comment is before the opening bracket or after it on the same line."""
# Not the lexer, which takes seconds for 10,000 tables.
_MARKS = re.compile(r"""[(),]|--+([^\n]*)|/\*(.*?)\*/|'[^']*'|"[^"]*"|`[^`]*`|\[[^]]*]""", re.DOTALL)


def comments_in(sql: str) -> dict[int, str]:
    """By column number. A comment belongs to the column that ends on its line, or else to the next."""
    comments: dict[int, str] = {}
    if "--" not in sql and "/*" not in sql:
        return comments
    entry, depth, entry_start = TABLE, 0, 0
    for mark in _MARKS.finditer(sql):
        if (text := mark[0]) in "(),":
            depth += (text == "(") - (text == ")")
            if depth == 1 and (text == "," or entry < 0):
                entry, entry_start = entry + 1, mark.end()
        elif mark.lastindex and (entry < 0 or depth):
            follows_comma = entry >= 0 and not sql[entry_start : mark.start()].strip(" \t")
            ends_line = text[0] == "-" or sql.startswith(("\n", "\r"), mark.end())
            owner = entry - 1 if follows_comma and (ends_line or entry == 0) else entry
            comments[owner] = " ".join([*comments.get(owner, "").split(), *mark[mark.lastindex].split()])
    return comments
