"""What each placeholder of a statement is compared with. A use that is not understood is UNKNOWN."""

from collections.abc import Iterable, Iterator, Sequence
from enum import Enum, auto
from itertools import groupby, pairwise
from typing import NamedTuple

from kingbase_mcp.errors import Refusal
from kingbase_mcp.sql.lexer import NUMBER, PLACEHOLDER, STRING, Token
from kingbase_mcp.sql.syntax import SQLITE, words
from kingbase_mcp.sql.tree import BRACKETS_AND_CASE, Span, Tree

_Nodes = Sequence[Span]

_DEEPEST = 300
"""Finding an expression's type recurses into its brackets."""

_ARITHMETIC = words("+ - * / % & | << >> ~")
_CONCATENATION = words("|| -> ->>")
_OPERATORS = _ARITHMETIC | _CONCATENATION
_JOINERS = _OPERATORS | words(". COLLATE FILTER OVER")
_COMPARISONS = words("= == <> != < <= > >= IS")
_MATCHES = words("LIKE GLOB REGEXP MATCH ESCAPE")
_ASSIGNS, _UP_TO = "SET =", "BETWEEN AND"
_RELATIONS = _COMPARISONS | _MATCHES | {"IN", "BETWEEN", _UP_TO}
_CLAUSES = words("SELECT FROM WHERE BY HAVING LIMIT OFFSET SET VALUES RETURNING ON")
_KEYWORDS = _CLAUSES | _RELATIONS | words(", ALL AND AS DISTINCT ELSE JOIN OR THEN WHEN")
_COMPOUNDS = words("UNION EXCEPT INTERSECT")

_RETURN_AN_ARGUMENT = words("""
    COALESCE FIRST_VALUE IF IFNULL IIF LAG LAST_VALUE LEAD LIKELIHOOD LIKELY NTH_VALUE UNLIKELY
""")
_COMPARE_ARGUMENTS = words("MAX MIN NULLIF")
_MAKE_NUMBERS = words("""
    ABS AVG CEIL CEILING COUNT DENSE_RANK EXP FLOOR INSTR JSON_ARRAY_LENGTH JULIANDAY LENGTH LN LOG MOD NTILE
    OCTET_LENGTH POW POWER RANDOM RANK ROUND ROW_NUMBER SIGN SQRT SUM TOTAL TRUNC UNICODE UNIXEPOCH
""")
_MAKE_TEXT = words("""
    CHAR CONCAT CONCAT_WS DATE DATETIME FORMAT GROUP_CONCAT HEX JSON_TYPE LOWER LTRIM PRINTF QUOTE REPLACE
    RTRIM STRFTIME STRING_AGG SUBSTR SUBSTRING TIME TRIM TYPEOF UPPER
""")


class ValueType(Enum):
    NUMBER = auto()
    """It is compared with what is always a number."""
    TEXT = auto()
    """It is compared with what is always text, or is stored, returned or passed on as it is."""
    UNKNOWN = auto()


class Operand(NamedTuple):
    """An operand whose affinity, if it has one, SQLite applies to the placeholder."""

    start: int
    end: int
    name: str
    """Its last word, if that is a name."""


Uses = frozenset[ValueType | Operand]
_CONVERTED: Uses = frozenset()
_AS_SENT: Uses = frozenset({ValueType.TEXT})
_UNKNOWN: Uses = frozenset({ValueType.UNKNOWN})


class _Term(NamedTuple):
    """An operand, or else a keyword."""

    parts: list[Span]
    key: str = ""


class _Place(NamedTuple):
    operand: _Nodes
    uses: Uses
    row: Sequence[Uses] = ()
    """The uses of each member, if it is compared with a row such as `(a, b)`."""


def placeholder_uses(tokens: Sequence[Token]) -> dict[int, Uses]:
    """By the index of the parameter."""
    indexes, highest = {}, 0
    for token in tokens:
        if token.kind is PLACEHOLDER:
            number = int(token.text[1:20] or highest + 1)
            indexes[token.start], highest = number - 1, max(highest, number)
    found = dict.fromkeys(indexes.values(), _CONVERTED)
    pending = list(_places(_span_of(tokens), _AS_SENT))
    while pending:
        place = pending.pop()
        operand = _bare(place.operand)
        if len(operand) == 1 and operand[0].first.kind is PLACEHOLDER:
            found[indexes[operand[0].first.start]] |= place.uses
        else:
            pending += _within(place._replace(operand=operand))
    return found


def typed_aliases(tokens: Sequence[Token]) -> dict[tuple[str, ValueType], list[Operand]]:
    """The expressions of a certain type that are given a name. Another arm of a UNION may have another."""
    found: dict[tuple[str, ValueType], list[Operand]] = {}
    if any(token.key in _COMPOUNDS for token in tokens):
        return found
    for level in _span_of(tokens).levels():
        terms = _terms(level)
        for before, value, word, alias in zip(terms, terms[1:], terms[2:], terms[3:], strict=False):
            is_named = before.key in ("SELECT", "DISTINCT", ",") and word.key == "AS" and alias.parts
            if is_named and (need := _type_of(value.parts)) is not ValueType.UNKNOWN:
                found.setdefault((alias.parts[0].name.lower(), need), []).append(_operand(value.parts))
    return found


def _span_of(tokens: Sequence[Token]) -> Span:
    tree = Tree(tokens, SQLITE, BRACKETS_AND_CASE)
    if tree.depth >= _DEEPEST:
        raise Refusal(f"Brackets may be nested {_DEEPEST} deep. Simplify the SQL.")
    return tree.span()


def _members(bracket: Span) -> list[_Nodes]:
    return [list(member) for member in bracket.inside.split(",") if member]


def _within(place: _Place) -> Iterator[_Place]:
    """The operands inside one, with what becomes of their values."""
    operand, uses = place.operand, place.uses
    if any(part.key in _OPERATORS for part in operand):
        inner = _AS_SENT if _keys(operand) & _CONCATENATION else _CONVERTED
        pieces = groupby(operand, lambda part: part.key in _OPERATORS)
        yield from (_Place(list(parts), inner) for is_operator, parts in pieces if not is_operator)
        return
    for index, part in enumerate(operand):
        function = operand[index - 1].key if index else ""
        if part.first.kind is PLACEHOLDER:
            yield _Place([part], _UNKNOWN)
        elif not part.inside:
            continue
        elif part.inside.key in ("SELECT", "VALUES", "WITH"):
            yield from _places(part.inside, _CONVERTED if function == "EXISTS" else _UNKNOWN)
        elif place.row and len(members := _members(part)) == len(place.row):
            for member, own in zip(members, place.row, strict=True):
                yield from _places(member, own)
        elif function in _COMPARE_ARGUMENTS:
            others = [each for each in _members(part) if each[0].first.kind is not PLACEHOLDER]
            yield from _places(part.inside, uses | (frozenset(map(_type_of, others)) or _UNKNOWN))
        elif function in _RETURN_AN_ARGUMENT or not function:
            yield from _places(part.inside, uses)
        else:
            yield from _places(part.inside, _AS_SENT)


def _places(nodes: Iterable[Span], outer: Uses) -> Iterator[_Place]:
    """The operands of one level of brackets. `outer` is what becomes of that level's own values."""
    edge = [_Term([])] * 5
    terms = [*edge, *_terms(nodes), *edge]
    first, clause = len(edge), ""
    cased = _against(terms[first].parts).uses if terms[first + 1].key == "WHEN" else _UNKNOWN

    def beside(at: int, far: int) -> _Nodes:
        """In a chain such as `a = b = ?`, the neighbour is not the whole operand."""
        return () if terms[far].key in _RELATIONS else terms[at].parts

    for at, term in enumerate(terms):
        clause = term.key if term.key in _CLAUSES else clause
        if not term.parts:
            continue
        before, after = terms[at - 1].key, terms[at + 1].key
        if before in _RELATIONS and after in _RELATIONS and (before, after) != ("BETWEEN", _UP_TO):
            yield _Place(term.parts, _AS_SENT if {before, after} <= _MATCHES else _UNKNOWN)
        elif before == "IN":
            yield _Place(term.parts, _against(beside(at - 2, at - 3)).uses)
        elif before in _COMPARISONS or before == "BETWEEN":
            yield _against(beside(at - 2, at - 3))._replace(operand=term.parts)
        elif before == _UP_TO:
            subject = beside(at - 4, at - 5) if terms[at - 3].key == "BETWEEN" else ()
            yield _against(subject)._replace(operand=term.parts)
        elif after in _COMPARISONS:
            yield _against(beside(at + 2, at + 3))._replace(operand=term.parts)
        elif after == "BETWEEN":
            upper = beside(at + 4, at + 5) if terms[at + 3].key == _UP_TO else ()
            yield _Place(term.parts, _against(terms[at + 2].parts).uses | _against(upper).uses)
        elif after == "IN":
            listed = [each for part in terms[at + 2].parts for each in _members(part)]
            yield _Place(term.parts, frozenset(map(_type_of, listed)) or _UNKNOWN)
        elif before in _MATCHES or after in _MATCHES or before == _ASSIGNS:
            yield _Place(term.parts, _AS_SENT)
        elif before == "WHEN" and terms[first].parts:
            yield _Place(term.parts, cased)
        elif (at == first and after == "WHEN") or clause == "BY":
            yield _Place(term.parts, _UNKNOWN)
        else:
            yield _Place(term.parts, _CONVERTED if clause in ("LIMIT", "OFFSET") else outer)


def _against(other: _Nodes) -> _Place:
    if not other:
        return _Place((), _UNKNOWN)
    if len(other) == 1 and other[0].key == "NULL":
        return _Place((), _CONVERTED)
    if len(other) == 1 and other[0].key == "(" and "SELECT" not in _keys(other[0].inside):
        members = _members(other[0])
        if len(members) > 1:
            return _Place((), _UNKNOWN, [_against(member).uses for member in members])
    need = _type_of(other)
    return _Place((), frozenset({_operand(other) if need is ValueType.UNKNOWN else need}))


def _terms(nodes: Iterable[Span]) -> list[_Term]:
    """NOT is left out, since it changes no type."""
    terms: list[_Term] = []
    clause, in_between, last = "", False, ""
    for part in nodes:
        key = part.key
        if key == "NOT" or (key in ("DISTINCT", "FROM") and terms and terms[-1].key == "IS"):
            continue
        if key in _KEYWORDS and last != ".":
            if key == "AND" and in_between:
                key, in_between = _UP_TO, False
            elif key == "=" and clause == "SET" and terms[-2:][0].key in ("SET", ","):
                key = _ASSIGNS
            clause, in_between = key if key in _CLAUSES else clause, in_between or key == "BETWEEN"
            terms.append(_Term([], key))
        elif terms and terms[-1].parts and _continues(terms[-1].parts[-1], part):
            terms[-1].parts.append(part)
        else:
            terms.append(_Term([part]))
        last = part.key
    return terms


def _continues(left: Span, right: Span) -> bool:
    is_call = left.first.is_name and not left.inside and right.key == "("
    return is_call or left.key in _JOINERS or right.key in _JOINERS


def _type_of(nodes: _Nodes | Span) -> ValueType:
    """The type that an expression has whatever the data."""
    terms = _terms(nodes)
    if len(terms) > 2 and (terms[0].key, terms[2].key) == ("SELECT", "FROM"):
        terms = [] if _keys(nodes) & _COMPOUNDS else terms[1:2]
    if len(terms) != 1 or not (operand := _bare(terms[0].parts)):
        return ValueType.UNKNOWN
    first, last = operand[0], operand[-1]
    # A sign binds more tightly than ||, and any other arithmetic less.
    for left, right in pairwise(operand):
        if right.key in _ARITHMETIC and left.key not in _OPERATORS:
            return ValueType.NUMBER
    if joins := [part.key for part in operand if part.key in _CONCATENATION]:
        return ValueType.TEXT if joins[-1] == "||" else ValueType.UNKNOWN
    function = first.key if len(operand) > 1 and operand[1].key == "(" else ""
    if first.key == "-" or first.first.kind is NUMBER or function in _MAKE_NUMBERS:
        return ValueType.NUMBER
    if function in _MAKE_TEXT or (
        first is last and first.first.kind is STRING and first.first.text[0] == "'"
    ):
        return ValueType.TEXT
    if function in _COMPARE_ARGUMENTS or function in ("COALESCE", "IFNULL"):
        types = set(map(_type_of, _members(operand[1])))
        return types.pop() if len(types) == 1 else ValueType.UNKNOWN
    return _type_of(first.inside) if first is last and first.key == "(" else ValueType.UNKNOWN


def _bare(operand: _Nodes) -> _Nodes:
    """Without a unary plus and a collation, which change no value."""
    while len(operand) > 1 and operand[0].key == "+":
        operand = operand[1:]
    while len(operand) > 2 and operand[-2].key == "COLLATE":
        operand = operand[:-2]
    return operand


def _operand(operand: _Nodes) -> Operand:
    last = operand[-1]
    return Operand(operand[0].first.start, last.last.end, last.name.lower() if last.last.is_name else "")


def _keys(nodes: Iterable[Span]) -> set[str]:
    return {part.key for part in nodes}
