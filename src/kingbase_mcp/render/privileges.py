"""Who may read or change what: one line for each role and set of rights, then who else holds them."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence

from kingbase_mcp.model.privileges import OWNER, RIGHTS, Privileges
from kingbase_mcp.model.schema import Name
from kingbase_mcp.render.table import one_line, within
from kingbase_mcp.sql.quoting import show_name
from kingbase_mcp.sql.syntax import Syntax

NARROWER = "for some tables only, name them in sql: SELECT * FROM a, b"


def describe_privileges(found: Privileges, tables: Collection[Name], syntax: Syntax, characters: int) -> str:
    """`tables` are all that there are, so that `schema.*` can stand for a schema's."""
    for most in 200, 30, 5:
        page = _Page(found, tables, syntax, most)
        text = "\n".join(map(one_line, page.lines()))
        text += f"\n(truncated: {NARROWER})" if page.is_cut else ""
        if len(text) <= characters:
            break
    return within(text, characters, NARROWER)


class _Page:
    def __init__(self, found: Privileges, tables: Collection[Name], syntax: Syntax, most: int) -> None:
        """`most` is how many names a list may have."""
        self._found, self._syntax, self._most = found, syntax, most
        self._sizes = Counter(table.schema for table in tables)
        self._grants = [grant for grant in found.grants if grant.role not in found.superusers]
        self.is_cut = False

    def lines(self) -> Iterator[str]:
        yield f"Superusers, who may do anything: {self._names(self._found.superusers)}"
        sections = {
            "Granted:": self._granted(),
            "Members, who have a role's rights too:": self._members(),
            "Without USAGE on the schema, so their rights in it do not work:": self._shut_out(),
        }
        for heading, lines in sections.items():
            if own := [f"- {line}" for line in lines]:
                yield from (heading, *own)
        if not self._grants:
            yield "Nobody else owns a table or is granted one."
        elif limited := self._found.row_security:
            yield f"Row security limits the rows of: {self._tables(limited)}"

    def _granted(self) -> Iterator[str]:
        held: defaultdict[tuple[str, Name], defaultdict[str, list[str]]] = defaultdict(
            lambda: defaultdict(list)
        )
        for grant in self._grants:
            held[grant.role, grant.table][grant.right].append(grant.column)
        alike: defaultdict[tuple[str, str], list[Name]] = defaultdict(list)
        for (role, table), columns in held.items():
            rights = (
                right if "" in columns[right] else f"{right} ({self._names(columns[right])})"
                for right in (OWNER, *RIGHTS)
                if right in columns
            )
            alike[role, ", ".join(rights)].append(table)
        for (role, shown), tables in sorted(alike.items()):
            who = self._names([role]) if role else "PUBLIC (every role)"
            yield f"{who}: {shown} {'of' if shown == OWNER else 'on'} {self._tables(tables)}"

    def _members(self) -> Iterator[str]:
        superusers = self._found.superusers
        holders = {*superusers, *(grant.role for grant in self._grants)}
        members: defaultdict[tuple[str, bool], list[str]] = defaultdict(list)
        for role, member, inherits in self._found.memberships:
            if role in holders:  # Being a superuser is never inherited.
                members[role, not inherits or role in superusers].append(member)
        for (role, must_switch), names in sorted(members.items()):
            yield f"{self._names([role])}{', after SET ROLE' if must_switch else ''}: {self._names(names)}"

    def _shut_out(self) -> Iterator[str]:
        granted: defaultdict[str | None, set[str]] = defaultdict(set)
        for grant in self._grants:
            granted[grant.table.schema].add(grant.role)
        for schema, roles in self._found.shut_out.items():
            holders = granted[schema]
            heirs = {
                each.member for each in self._found.memberships if each.inherits and each.role in holders
            }
            if "" in holders:
                roles = [role for role in roles if not role.lower().startswith("pg_")]
            else:
                roles = [role for role in roles if role in holders or role in heirs]
            if roles:
                yield f"{self._names([schema])}: {self._names(roles)}"

    def _tables(self, tables: Sequence[Name]) -> str:
        counts = Counter(table.schema for table in tables)
        whole = {schema for schema, count in counts.items() if 1 < count == self._sizes[schema]}
        return self._listed(
            f"{self._names([str(schema)])}.{'*' if schema in whole else self._names([name])}"
            for schema, name in sorted(tables)
        )

    def _names(self, names: Iterable[str]) -> str:
        return self._listed(show_name(name, self._syntax) for name in names)

    def _listed(self, items: Iterable[str]) -> str:
        unique = list(dict.fromkeys(items))
        left = len(unique) - self._most
        self.is_cut |= left > 0
        return ", ".join(unique[: self._most]) + (f" and {left} more" if left > 0 else "")
