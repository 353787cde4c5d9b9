"""How tables join: by their foreign keys, or else by guesses from names and types."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple, Self

from kingbase_mcp.engines.pacing import paced
from kingbase_mcp.model.schema import Item

MOST_RIVALS = 50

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
_NO_KEY_TYPE = re.compile(r"date|time|bool|real|double|float|json", re.IGNORECASE)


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

    def add(self, position: int) -> None:
        table = self._items[position]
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
            key = self._meant_by(column, table) or self._namesake(column, kind)
            if not key and (label := _label(remark)):
                key = self._meant_by(label, table)
            if (
                key
                and key.position != position
                and _may_join(kind, _type(self._items[key.position], key.column))
            ):
                yield column, key

    def _meant_by(self, column: str, table: Item) -> JoinTarget | None:
        whole = _squashed(column)
        if not (ending := whole.endswith(_ENDINGS) and _ENDING.search(whole)):
            return self._key_named(whole) if whole in self._by_key else None
        for name in _endings(column):
            subject = name.removesuffix(ending[0])
            owner = self._likeliest(self._by_title.get(subject, ()), table)
            if owner is not None and (key := self._key_called(owner, name, ending[0])):
                return JoinTarget(owner, key)
            if found := self._key_named(name):
                return found
        return None

    def _namesake(self, column: str, kind: str) -> JoinTarget | None:
        """A column `city` refers to the table `city` if it has the type of its key; else it is a name."""
        title = column.lower()
        for owner in self._by_title.get(title, ())[:MOST_RIVALS]:
            table, key = self._items[owner], self._main_keys.get(owner)
            if key and len(table.name) <= len(title) + 2 and _type(table, key) == kind:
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
        columns = {_squashed(column): column for column in self._items[owner].columns}
        if key_word == "name":
            return columns.get(name) if main is None or main == columns.get(name) else None
        is_main = main and (key_word == "id" or not key_word.isascii() or _squashed(main).endswith(key_word))
        return columns.get(name) or columns.get(key_word) or (main if is_main else None)

    def _likeliest(self, rivals: Sequence[int], table: Item) -> int | None:
        """Of `crm_user` and `hr_user`, `hr_leave` means the second. Among equals there is no guess."""
        if not 1 < len(rivals) <= MOST_RIVALS:
            return rivals[0] if len(rivals) == 1 else None
        module = _parts(table.name)[:1]

        def likelihood(rival: int) -> tuple[bool, bool, int, int]:
            *start, last = _parts(self._items[rival].name) or [""]
            is_link_table = bool(start) and start[-1] in self._by_title
            return not is_link_table, start[:1] == module, -len(start), -len(last)

        best, second = sorted(rivals, key=likelihood, reverse=True)[:2]
        return best if likelihood(best) > likelihood(second) else None


def _strangeness(key: str, table: Item) -> tuple[bool, bool, int]:
    is_namesake = any(part.startswith(_ENDING.sub("", key)[:4]) for part in _parts(table.name))
    return not is_namesake, not table.primary_key, len(table.name)


def _type(table: Item, column: str) -> str:
    return table.types[table.columns.index(column)]


def _may_join(kind: str, other: str) -> bool:
    """Dates, flags and measures join only with their like; numbers and text are often mixed as keys."""
    return kind == other or not _NO_KEY_TYPE.search(f"{kind} {other}")


def _parts(name: str) -> list[str]:
    return _BOUNDARY.sub(" ", name).lower().split()


def _squashed(name: str) -> str:
    return name.lower().replace("_", "").replace(" ", "")


def _endings(column: str) -> list[str]:
    """The name and then, for `ship_to_city_id` or `ordcustid`, its ever shorter endings."""
    parts, whole = _parts(column), _squashed(column)
    if len(parts) > 1 and _ENDING.fullmatch(parts[-1]):
        return ["".join(parts[at:]) for at in range(len(parts) - 1)]
    shortest = 6 if whole.isascii() else 4
    return [whole, *(whole[at:] for at in range(1, len(whole) - shortest + 1)), *parts[-1:]]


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


HUB = 40
"""A table with more neighbours than this is a hub."""

Way = tuple[int, ...]


class Join(NamedTuple):
    """`source` refers to `target`. Both are positions among the items."""

    source: int
    columns: Sequence[str]
    target: int
    target_columns: Sequence[str]
    guessed: bool = False


class Joins:
    def __init__(self, size: int) -> None:
        self.outgoing: list[list[Join]] = [[] for _ in range(size)]
        self.neighbours: list[set[int]] = [set() for _ in range(size)]

    @classmethod
    async def build(cls, items: Sequence[Item]) -> Self:
        joins = cls(len(items))
        relations = [(position, item) for position, item in enumerate(items) if item.arguments is None]
        positions = {(item.schema, item.name): position for position, item in relations}
        async for position, item in paced(relations):
            for columns, target, target_columns in item.foreign_keys:
                if target in positions:
                    joins._add(Join(position, columns, positions[target], target_columns))

        keys: defaultdict[str, Keys] = defaultdict(lambda: Keys(items))
        async for position, item in paced(relations):
            if "view" not in item.kind:
                keys[item.schema].add(position)
        async for position, item in paced(relations):
            for column, key in () if item.foreign_keys else keys[item.schema].references(position):
                if all(join.target != position for join in joins.outgoing[key.position]):
                    joins._add(Join(position, (column,), key.position, (key.column,), guessed=True))
        return joins

    def _add(self, join: Join) -> None:
        self.outgoing[join.source].append(join)
        if join.source != join.target:
            self.neighbours[join.source].add(join.target)
            self.neighbours[join.target].add(join.source)

    def referring_columns(self, position: int) -> set[str]:
        return {column for join in self.outgoing[position] for column in join.columns}

    def among(self, positions: Collection[int]) -> Iterator[Join]:
        return (join for source in positions for join in self.outgoing[source] if join.target in positions)

    def linked(self, position: int) -> set[int]:
        """Those one link table away. Nearly everything refers to a hub, so ways by a hub say nothing."""
        near = self.neighbours[position]
        links = (self.neighbours[link] for link in near) if len(near) <= HUB else ()
        return set().union(*(far for far in links if len(far) <= HUB)) - {position}

    def ways(self, start: int, goal: int) -> list[Way]:
        """The shortest ways from one to the other, each as its link tables: none, one or two."""
        fewer, more = sorted((self.neighbours[start], self.neighbours[goal]), key=len)
        if goal in self.neighbours[start]:
            return [()]
        if len(fewer) > HUB:
            return [(link,) for link in sorted(fewer & more)[:HUB]]
        return [(link,) for link in fewer & more] or [
            (first, second) for first in fewer for second in sorted(self.neighbours[first] & more)[:HUB]
        ]
