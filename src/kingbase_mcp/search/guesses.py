"""Guesses from names, comments and types which key a column refers to."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

from kingbase_mcp.model.schema import Item
from kingbase_mcp.search.words import terms

MOST_RIVALS = 50
MOST_CHANGES = 50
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
_NOT_LETTERS = re.compile(r"[\W_]+")
_PLURAL = re.compile("(?<=.)(?:ies|es|s)$")
_PERSON = re.compile(
    r"(?:author|creator|updater|modifier|assignee|sender|recipient|reviewer|approver)_?id|\w+(?:ed|ate)_by(?:_id)?",
    re.IGNORECASE,
)
_OTHER_PEOPLE = "admin", "staff", "employee", "person", "member", "author"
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
        self._key_columns: dict[int, dict[str, str]] = {}
        self._first_words: Counter[str] = Counter()

    def add(self, position: int) -> None:
        table = self._items[position]
        self._first_words.update(_parts(table.name)[:1])
        for title in _titles(table):
            self._by_title[title].append(position)
        if key := _main_key(table):
            self._main_keys[position] = key
            for name in _key_names(table, key):
                self._by_key[name].append(position)

    def prefixes(self) -> dict[str, bool]:
        """For each word that starts a name, whether it is a mere prefix."""
        return {word: self._is_prefix(word) for word in self._first_words}

    def references(self, position: int) -> Iterator[tuple[str, JoinTarget]]:
        table = self._items[position]
        for column, kind, remark in zip(table.columns, table.types, table.remarks, strict=True):
            key = self._meant_by(column, kind, position) or self._namesake(column, kind, position)
            if not key and (label := _label(remark)):
                key = self._labelled(column, kind, label, position)
            if not key and _PERSON.fullmatch(column):
                key = self._user(column, kind, position)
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
        if column.lower() == "id" or column in _sole_key(self._items[source]):
            return None
        key = self._meant_by(label, kind, source)
        if not key or key.position == source or column.lower().endswith("ids"):
            return None
        if column in self._items[key.position].columns and not _GENERIC.fullmatch(_squashed(column)):
            key = key._replace(column=column)
        return key if self._is_like(kind, key) else None

    def _user(self, column: str, kind: str, source: int) -> JoinTarget | None:
        """An `author_id` or a `closed_by` is a user, unless the schema has other kinds of people."""
        has_type = column.lower().removesuffix("_id") + "_type" in self._items[source].columns
        if has_type or any(map(self._is_plain_title, _OTHER_PEOPLE)):
            return None
        users = [at for at in self._by_title.get("user", ())[:MOST_RIVALS] if self._is_called(at, "user")]
        key = (
            JoinTarget(users[0], self._main_keys[users[0]])
            if len(users) == 1 and users[0] in self._main_keys
            else None
        )
        return key if key and self._is_like(kind, key) else None

    def _is_plain_title(self, title: str) -> bool:
        return any(self._is_called(at, title) for at in self._by_title.get(title, ())[:MOST_RIVALS])

    def _is_called(self, position: int, title: str) -> bool:
        """Whether nothing but a prefix comes before `title` in its name."""
        return not self._qualifiers(self._items[position].name, title)[1]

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
            ranked = sorted((_strangeness(name, self._items[rival]), rival) for rival in rivals)
            # Tables that share a key and are not named after it all extend some other table.
            is_shared = ranked[0][0][:2] == ranked[1][0][:2] == (True, False)
            rivals = [] if is_shared else [ranked[0][1]]
        return JoinTarget(rivals[0], self._main_keys[rivals[0]]) if len(rivals) == 1 else None

    def _key_called(self, owner: int, name: str, key_word: str) -> str | None:
        """`city_code` means `city.city_code` or `city.code`. A name is a key only for want of another."""
        main = self._main_keys.get(owner)
        columns = self._columns(owner)
        if key_word == "name":
            return columns.get(name) if main is None or main == columns.get(name) else None
        is_main = main and (key_word == "id" or not key_word.isascii() or _squashed(main).endswith(key_word))
        return columns.get(name) or columns.get(key_word) or (main if is_main else None)

    def _columns(self, position: int) -> dict[str, str]:
        """Those of a table's columns that are named like keys, by their squashed names."""
        if position not in self._key_columns:
            names = ((_squashed(column), column) for column in self._items[position].columns)
            self._key_columns[position] = {name: column for name, column in names if name.endswith(_ENDINGS)}
        return self._key_columns[position]

    def _owner(self, subject: str, name: str, source: int) -> int | None:
        """The table that `subject` means from where it is said. Among equals there is no guess.

        In `file`, a config is a `file_config` rather than a `config`. In `hr_leave`, a user is an `hr_user`
        rather than a `crm_user`. In `event`, a transaction is not a `wallet_transaction`.
        """
        rivals = self._by_title.get(subject, ())
        if not 0 < len(rivals) <= MOST_RIVALS:
            return None
        if len(rivals) == 1 and self._is_called(rivals[0], subject):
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
                is_taken = "".join(qualifiers) + name in self._columns(source)
                if is_taken or not words <= own_words | terms(" ".join(table.columns)):
                    continue
            # `order_goods` has a `goods_id` too, so it is not what that name means.
            keys = [self._main_keys.get(rival), *other.primary_key] if not words else _sole_key(other)
            refers_too = name in self._columns(rival) and self._columns(rival)[name] not in keys
            nearness = len(words & own_words), -len(words), terms(prefix) <= own_words
            ranked.append(((not refers_too, *nearness, 0 if prefix else -len(other.name)), rival))
        ranked.sort(reverse=True)
        return ranked[0][1] if len(ranked) == 1 or (ranked and ranked[0][0] > ranked[1][0]) else None

    def _qualifiers(self, name: str, subject: str) -> tuple[str, list[str]]:
        """The module's prefix and the other words that come before `subject` in a table's name."""
        parts = _parts(_PADDING.sub("", name)) if subject.isascii() else []
        ends = range(len(parts))
        parts = parts[: next((at for at in ends if subject.startswith(_head(parts[at:]))), 0)]
        return (parts[0], parts[1:]) if parts and self._is_prefix(parts[0]) else ("", parts)

    def _is_prefix(self, word: str) -> bool:
        is_common = len(word) <= SHORT_PREFIX or self._first_words[word] >= MODULE_TABLES
        return is_common and word not in self._by_title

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


def concerned_by(changed: Collection[Item]) -> Callable[[Item], bool]:
    """A test of whether a table's guesses may depend on any of these: whether it mentions them."""
    names = {name for table in changed for name in _titles(table) | _key_names(table, _main_key(table))}
    if len(changed) > MOST_CHANGES or names & {"user", *_OTHER_PEOPLE}:
        return lambda _: True
    letters = [_NOT_LETTERS.sub("", name.lower()) for name in names]

    def is_concerned(table: Item) -> bool:
        text = _NOT_LETTERS.sub("", "".join([*table.columns, *filter(None, table.remarks)]).lower())
        return any(name in text for name in letters)

    return is_concerned


def _key_names(table: Item, key: str | None) -> set[str]:
    if not key:
        return set()
    names = _squashed(key), _label(table.remarks[table.columns.index(key)]), _without_prefix(key, table)
    return {name for name in names if not _GENERIC.fullmatch(name)}


def _strangeness(key: str, table: Item) -> tuple[bool, bool, int]:
    is_namesake = any(part.startswith(_ENDING.sub("", key)[:4]) for part in _parts(table.name))
    return not is_namesake, not table.primary_key, len(table.name)


def _sole_key(table: Item) -> Sequence[str]:
    return table.primary_key if len(table.primary_key) == 1 else ()


def _head(parts: list[str]) -> str:
    """The words run together, less what may be a plural's ending."""
    return _PLURAL.sub("", "".join(parts))


def _type(table: Item, column: str) -> str:
    return table.types[table.columns.index(column)]


def _may_join(kind: str, other: str) -> bool:
    """Numbers and text are often mixed as keys. Other types join only with their like."""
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
    singulars |= {"header"} if last in ("head", "hdr") else set()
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
