"""Who may read or change what."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from kingbase_mcp.model.schema import Name

OWNER = "owner"
RIGHTS = ("SELECT", "INSERT", "UPDATE", "DELETE", "TRUNCATE")


class Grant(NamedTuple):
    role: str
    """Empty for PUBLIC, which is everybody."""
    right: str
    """One of RIGHTS, or OWNER."""
    table: Name
    column: str = ""
    """Empty for the whole table."""


class Membership(NamedTuple):
    """Direct or through other roles."""

    role: str
    member: str
    inherits: bool
    """Otherwise the member has to SET ROLE first."""


class Privileges(NamedTuple):
    superusers: Sequence[str]
    grants: Sequence[Grant]
    memberships: Sequence[Membership]
    shut_out: Mapping[str, Sequence[str]]
    """By schema, the roles that may not use it, whatever they are granted on its tables."""
    row_security: Sequence[Name]
    """The tables whose rows are limited further."""
