"""Guesses from names, comments and types which key a column refers to."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from kingbase_mcp.model.schema import Item
from kingbase_mcp.search.words import terms

MOST_RIVALS = 50
SHORT_PREFIX, MODULE_TABLES = 4, 3
"""A name's first word is a mere prefix if it is this short, or starts this many names."""

# With `bh`, `bm` and `dm`, the initials of 编号, 编码 and 代码.
_KEY_WORDS = (
    "uuid", "id", "code", "key", "number", "num", "nbr", "no", "cd", "sk", "bh", "bm", "dm",
    "编号", "编码", "代码", "标识", "主键", "号",
)  # fmt: skip
_ENDINGS = (*_KEY_WORDS, "name")
_ENDING = re.compile(rf"(?:{'|'.join(_ENDINGS)})$")
_LABEL = re.compile(r"[^\W_]{1,12}(?<=[号码识键dD])\b")
_GENERIC = re.compile(
    rf"(?:{'|'.join(_ENDINGS)}|row|pk|[fgo]|type|title|version|date|time|day|month|year|自增|唯一|记录|序|名称){{0,3}}"
    r"|[a-z]*\d+"
)
_PADDING = re.compile(r"(?<=..)(?:info|master|mst|base|基本信息|信息|档案|资料)?(?:table|tbl|表)?$")
_BOUNDARY = re.compile(r"[\W_]+|(?<=[a-z])(?=[A-Z])")
_NO_KEY_TYPE = re.compile(r"date|time|bool|real|double|float|json|uuid", re.IGNORECASE)
_TEXT_TYPE = re.compile(r"char|text|clob", re.IGNORECASE)
_PARENT = re.compile(r"parent_?(?:id|code|no)|(?:父级?|上级)(?:id|编号)", re.IGNORECASE)
_OUTSIDE = re.compile(r"(?:external|ext|remote|third|legacy)_", re.IGNORECASE)


class JoinTarget(NamedTuple):
    """A column that identifies the rows of the table at `position`."""

    position: int
    column: str


class Keys:
    """The tables of one schema, by what their rows and their keys are called."""

    def __init__(self, items: Sequence[Item]) -> None:
        self._items = items
        self._main_keys: dict[int, str] = {}
        self._by_title: defaultdict[str, list[int]] = defaultdict(list)
        self._by_key: defaultdict[str, list[int]] = defaultdict(list)
        self._first_words: Counter[str] = Counter()

    def add(self, position: int) -> None:
        table = self._items[position]
        self._first_words.update(_parts(table.name)[:1])
        for title in _titles(table):
            self._by_title[title].append(position)
        if key := _main_key(table):
            self._main_keys[position] = key
            remark = table.remarks[table.columns.index(key)]
            for name in {_squashed(key), _label(remark), _without_prefix(key, table)}:
                if not _GENERIC.fullmatch(name):
                    self._by_key[name].append(position)

    def references(self, position: int) -> Iterator[tuple[str, JoinTarget]]:
        table = self._items[position]
        for column, kind, remark in zip(table.columns, table.types, table.remarks, strict=True):
            key = self._meant_by(column, kind, position) or self._namesake(column, kind, position)
            if not key and (label := _label(remark)):
                key = self._labelled(column, kind, label, position)
            if key and key != (position, column) and _may_join(kind, self._type(key)):
                yield column, key

    def _meant_by(self, column: str, kind: str, source: int) -> JoinTarget | None:
        whole = _squashed(column)
        if not (ending := whole.endswith(_ENDINGS) and _ENDING.search(whole)):
            return self._key_named(whole) if whole in self._by_key else None
        if _PARENT.fullmatch(column) and whole.removesuffix(ending[0]) not in self._by_title:
            own = self._key_called(source, "", ending[0])
            return JoinTarget(source, own) if own else None
        for name in [whole] if _OUTSIDE.match(column) else _endings(column):
            subject = name.removesuffix(ending[0])
            owner = self._owner(subject, name, source)
            key = None if owner is None else self._key_called(owner, name, ending[0])
            found = JoinTarget(owner, key) if owner is not None and key else self._key_named(name)
            if found and (name == whole or self._is_sure(kind, found)):
                return found
        return None

    def _labelled(self, column: str, kind: str, label: str, source: int) -> JoinTarget | None:
        """By the comment. That of a table's own key is too often copied from another table."""
        if column.lower() == "id" or [column] == list(self._items[source].primary_key):
            return None
        key = self._meant_by(label, kind, source)
        if not key or key.position == source or column.lower().endswith("ids"):
            return None
        if column in self._items[key.position].columns and not _GENERIC.fullmatch(_squashed(column)):
            key = key._replace(column=column)
        return key if self._is_like(kind, key) else None

    def _namesake(self, column: str, kind: str, source: int) -> JoinTarget | None:
        """A column `city` refers to the table `city` if it has the type of its key; else it is a name."""
        title = column.lower()
        for owner in self._by_title.get(title, ())[:MOST_RIVALS]:
            table, key = self._items[owner], self._main_keys.get(owner)
            if key and owner != source and len(table.name) <= len(title) + 2 and _type(table, key) == kind:
                return JoinTarget(owner, key)
        return None

    def _key_named(self, name: str) -> JoinTarget | None:
        """Of the tables with a key `aid`, the one that it belongs to has a name to match, and a short one."""
        rivals = self._by_key.get(name, [])
        if 1 < len(rivals) <= MOST_RIVALS:
            rivals = [min(rivals, key=lambda rival: _strangeness(name, self._items[rival]))]
        return JoinTarget(rivals[0], self._main_keys[rivals[0]]) if len(rivals) == 1 else None

    def _key_called(self, owner: int, name: str, key_word: str) -> str | None:
        """`city_code` means `city.city_code` or `city.code`. A name is a key only for want of another."""
        main = self._main_keys.get(owner)
        names = self._items[owner].columns
        columns = dict(zip(map(_squashed, names), names, strict=True))
        if key_word == "name":
            return columns.get(name) if main is None or main == columns.get(name) else None
        is_main = main and (key_word == "id" or not key_word.isascii() or _squashed(main).endswith(key_word))
        return columns.get(name) or columns.get(key_word) or (main if is_main else None)

    def _owner(self, subject: str, name: str, source: int) -> int | None:
        """The table that `subject` means from where it is said. Among equals there is no guess.

        In `file`, a config is a `file_config` rather than a `config`. In `hr_leave`, a user is an `hr_user`
        rather than a `crm_user`. In `event`, a transaction is not a `wallet_transaction`.
        """
        rivals = self._by_title.get(subject, ())
        if not 0 < len(rivals) <= MOST_RIVALS:
            return None
        if len(rivals) == 1 and not self._qualifiers(self._items[rivals[0]].name, subject)[1]:
            return rivals[0]
        table = self._items[source]
        own_words = terms(table.name)
        ranked = []
        for rival in rivals:
            other = self._items[rival]
            prefix, qualifiers = self._qualifiers(other.name, subject)
            words = terms(" ".join(qualifiers))
            if words:
                # Beside a `social_user_id`, the `user_id` is of another kind of user.
                is_taken = "".join(qualifiers) + name in map(_squashed, table.columns)
                if is_taken or not words <= own_words | terms(" ".join(table.columns)):
                    continue
            # `order_goods` has a `goods_id` too, so it is not what that name means.
            key = self._main_keys.get(rival) if other.primary_key or not words else None
            refers_too = len(rivals) > 1 and any(
                _squashed(column) == name and column != key for column in other.columns
            )
            nearness = len(words & own_words), -len(words), terms(prefix) <= own_words
            ranked.append(((not refers_too, *nearness, 0 if prefix else -len(other.name)), rival))
        ranked.sort(reverse=True)
        return ranked[0][1] if len(ranked) == 1 or (ranked and ranked[0][0] > ranked[1][0]) else None

    def _qualifiers(self, name: str, subject: str) -> tuple[str, list[str]]:
        """The module's prefix and the other words that come before `subject` in a table's name."""
        parts = _parts(_PADDING.sub("", name)) if subject.isascii() else []
        ends = range(len(parts))
        parts = parts[: next((at for at in ends if subject.startswith(_head(parts[at:]))), 0)]
        first = parts[0] if parts else ""
        is_prefix = first not in self._by_title and (
            len(first) <= SHORT_PREFIX or self._first_words[first] >= MODULE_TABLES
        )
        return (first, parts[1:]) if is_prefix else ("", parts)

    def _type(self, key: JoinTarget) -> str:
        return _type(self._items[key.position], key.column)

    def _is_sure(self, kind: str, key: JoinTarget) -> bool:
        """Where only the end of a name tells, more must: a `purchase_order_number` is no `orders.number`."""
        is_key = key.column == self._main_keys.get(key.position) or key.column.lower().endswith(
            ("id", "code")
        )
        return is_key and self._is_like(kind, key)

    def _is_like(self, kind: str, key: JoinTarget) -> bool:
        return bool(_TEXT_TYPE.search(kind)) == bool(_TEXT_TYPE.search(self._type(key)))


def _strangeness(key: str, table: Item) -> tuple[bool, bool, int]:
    is_namesake = any(part.startswith(_ENDING.sub("", key)[:4]) for part in _parts(table.name))
    return not is_namesake, not table.primary_key, len(table.name)


def _head(parts: list[str]) -> str:
    """The words run together, less what may be a plural's ending."""
    return re.sub("(?<=.)(?:ies|es|s)$", "", "".join(parts))


def _type(table: Item, column: str) -> str:
    return table.types[table.columns.index(column)]


def _may_join(kind: str, other: str) -> bool:
    """Numbers and text are often mixed as keys. Other types join only with their like."""
    return kind == other or not _NO_KEY_TYPE.search(f"{kind} {other}")


def _parts(name: str) -> list[str]:
    return _BOUNDARY.sub(" ", name).lower().split()


@lru_cache(maxsize=50_000)
def _squashed(name: str) -> str:
    return name.lower().replace("_", "").replace(" ", "")


@lru_cache(maxsize=50_000)
def _endings(column: str) -> Sequence[str]:
    """The name and then, for `ship_to_city_id` or `ordcustid`, its ever shorter endings."""
    parts, whole = _parts(column), _squashed(column)
    if len(parts) > 1 and _ENDING.fullmatch(parts[-1]):
        return ["".join(parts[at:]) for at in range(len(parts) - 1)]
    shortest = 6 if whole.isascii() else 4
    return [whole, *(whole[at:] for at in range(1, len(whole) - shortest + 1)), *parts[-1:]]


@lru_cache(maxsize=50_000)
def _label(remark: str | None) -> str:
    """A Chinese comment that starts with a key's name, like `客户编号`, tells more than a name like `f03`."""
    label = _LABEL.match(remark) if remark and not remark.isascii() else None
    return label[0].lower() if label else ""


def _titles(table: Item) -> set[str]:
    """What the table's rows may be called: `t_order_items` holds an `orderitem`, or an `item`."""
    *start, last = _parts(_PADDING.sub("", table.name)) or [""]
    singulars = {last, last.removesuffix("s"), last.removesuffix("es"), re.sub("ies$", "y", last)}
    titles = {"".join(start[at:]) + form for at in range(len(start) + 1) for form in singulars}
    if table.comment and not table.comment.isascii():
        titles.add(_PADDING.sub("", _BOUNDARY.split(table.comment, 1)[0]))
    return titles - {""}


def _main_key(table: Item) -> str | None:
    """The primary key; with none, the column `id`, or a first column that is named like a key."""
    if table.primary_key or not table.columns:
        return table.primary_key[0] if len(table.primary_key) == 1 else None
    first = table.columns[0]
    is_key = first.lower().endswith(_KEY_WORDS) or _label(table.remarks[0]).endswith(_KEY_WORDS)
    return next((column for column in table.columns if column.lower() == "id"), first if is_key else None)


def _without_prefix(key: str, table: Item) -> str:
    """`c_custkey`, and `xxcustid` in `xxcustomer`, are referred to with another prefix."""
    first, *rest = _parts(key) or [""]
    if rest:
        return "".join(rest) if len(first) <= 2 else ""
    return first[2:] if len(first) >= 8 and first[:2] == table.name[:2].lower() else ""
