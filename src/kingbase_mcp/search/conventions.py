"""Columns that applications add to most of their tables, known by their usual names."""

import re

_DONE = "creat|updat|modif|delet|insert|add|edit|chang"

TENANT = re.compile(r"(?:\w_?)?tenant_?(?:id|code|no|key|uuid)?|租户(?:id|编号)?", re.IGNORECASE)
OWNER = re.compile(
    r"(?:org|organi[sz]ation|company|corp|enterprise|workspace|namespace|realm|site)_?(?:id|code|uuid)",
    re.IGNORECASE,
)
"""What else a tenant is called. Such a column is the tenant's only where many tables have it."""
SOFT_DELETE = re.compile(
    r"(?:is_?|has_?|f_?)?(?:(?:soft_?|logic_?)?del(?:eted?)?|removed|discarded)"
    r"(?:_?(?:flag|flg|mark|status|state|at|on|time|date))?|是否删除|删除标[志记识]",
    re.IGNORECASE,
)
_AUTHOR = re.compile(
    rf"(?:last_?)?(?:{_DONE})(?:(?:e|i?ed|y)?_?(?:by(?:_?user)?|user|dept)|[eo]r|ier)(?:_?user)?(?:_?id)?|[创修更][建改新][人者]",
    re.IGNORECASE,
)
_STAMP = re.compile(
    rf"(?:gmt_?|last_?|date_?)?(?:{_DONE})(?:e|i?ed|y|ion)?_?(?:at|on|time|date)?|rowguid|lock_version|[创修更][建改新]时间",
    re.IGNORECASE,
)
_BOOKKEEPING = re.compile(
    "|".join(kind.pattern for kind in (TENANT, SOFT_DELETE, _AUTHOR, _STAMP)), re.IGNORECASE
)


def is_bookkeeping(column: str) -> bool:
    """It says whose a row is, or who changed it and when, but nothing of what the table is about."""
    return bool(_BOOKKEEPING.fullmatch(column))
