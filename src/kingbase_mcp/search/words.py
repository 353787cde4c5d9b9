"""Cuts names, comments and questions into terms, and finds which of a database's terms a word may be."""

import re
import unicodedata
from bisect import bisect
from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import cache, lru_cache
from importlib.resources import files

_HAN = "\u3400-\u9fff"
_WORD = re.compile(rf"[A-Z]{{2,}}s(?![a-z])|[A-Z]+(?![^\W\d_A-Z{_HAN}])|[A-Z]?[^\W\d_A-Z{_HAN}]+|\d+")
_ASCII_WORD = re.compile(r"[a-z]+|[A-Z]{2,}s(?![a-z])|[A-Z]+(?![a-z])|[A-Z][a-z]+|[0-9]+")
"""The same, and several times quicker."""
_HAN_PAIR = re.compile(rf"(?=([{_HAN}]{{2}}))")
HAN_RUN = re.compile(rf"[{_HAN}]+")

_IRREGULAR = {
    "people": "person", "children": "child", "men": "man", "women": "woman", "indices": "index",
    "criteria": "criterion", "analyses": "analysis", "diagnoses": "diagnosis", "ids": "id", "skus": "sku",
    "menus": "menu", "sold": "sell", "bought": "buy", "paid": "pay", "spent": "spend", "sent": "send",
    "wrote": "write", "written": "write", "taught": "teach", "took": "take", "taken": "take", "won": "win",
    "lost": "lose", "held": "hold", "built": "build", "lent": "lend", "flew": "fly", "flown": "fly",
    "drove": "drive", "driven": "drive", "spoken": "speak", "began": "begin", "ran": "run",
}  # fmt: skip
_ENDINGS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"(?<=..)ie[sd]$", "y"),
        (r"(?<=..[^sui])s$", ""),
        (r"^(.*[aeiouy].*?)(?<=...)(?:ing|(?<!e)ed)$", r"\1"),
        (r"(?<=...)ie$", "y"),
        (r"(?<=...)e$", ""),
        (r"(?<=..)([bdglmnprt])\1$", r"\1"),
    ]
]

SAME, NEAR = 0.75, 0.45

# GB 2312 lists its common characters by pronunciation; these are the first under each letter.
_INITIALS = "abcdefghjklmnopqrstwxyz"
_FIRSTS = [character.encode("gb2312") for character in "啊芭擦搭蛾发噶哈击喀垃妈拿哦啪期然撒塌挖昔压匝"]
_LAST = "座".encode("gb2312")


def words(text: str) -> list[str]:
    """The words of snake_case, camelCase or prose, in lower case. Chinese is left out."""
    return [word.lower() for word in _WORD.findall(unicodedata.normalize("NFKC", text))]


def stem(word: str) -> str:
    """Drops English inflection only: `shipped` meets `ships`, but `organ` stays apart from `organic`."""
    word = _IRREGULAR.get(word, word)
    for ending, replacement in _ENDINGS if word.isalpha() and word != "news" else ():
        word = ending.sub(replacement, word)
    return word


@lru_cache(maxsize=50_000)
def _term(word: str) -> str:
    return stem(word.lower())


def terms(text: str) -> set[str]:
    """Stems, and every two adjacent Chinese characters, which finds words without a dictionary."""
    if text.isascii():
        return set(map(_term, _ASCII_WORD.findall(text)))
    rest = unicodedata.normalize("NFKC", HAN_RUN.sub(" ", text))
    return {*map(_term, (_ASCII_WORD if rest.isascii() else _WORD).findall(rest)), *_HAN_PAIR.findall(text)}


def phrase(text: str) -> str:
    """One term for a name of two or three words, such as `rental_rate`. Other names have none."""
    parts = _ASCII_WORD.findall(text)
    return " ".join(map(_term, parts)) if 2 <= len(parts) <= 3 and all(map(str.isalpha, parts)) else ""


def terms_and_characters(text: str) -> set[str]:
    """With single Chinese characters too, which many a word shares with its synonyms."""
    found = terms(text)
    if not text.isascii():
        found.update("".join(HAN_RUN.findall(text)))
    return found


@cache
def glossary() -> dict[str, dict[str, float]]:
    """For a stem or a Chinese word, the terms that may stand for it, and how surely."""
    related: defaultdict[str, dict[str, float]] = defaultdict(dict)
    for line in files(__package__).joinpath("glossary.txt").read_text("utf-8").splitlines():
        same, _, near = map(str.split, line.partition("#")[0].partition("|"))
        for sources, targets, strength in [(near, same, NEAR), (same, near, NEAR), (same, same, SAME)]:
            target_terms = terms(" ".join(targets))
            for source in sources:
                known = related[stem(source)]
                known.update({term: max(strength, known.get(term, 0)) for term in target_terms})
    return dict(related)


def initials(chinese: str) -> str:
    """`khxx` for 客户信息, as Chinese schemas often name things. A rare character gives `?`."""
    codes = (character.encode("gb18030") for character in chinese)
    return "".join(
        _INITIALS[bisect(_FIRSTS, code) - 1] if _FIRSTS[0] <= code <= _LAST and code[1] > 0xA0 else "?"
        for code in codes
    )


Spellings = dict[str, float]
"""Terms of the database, each with how surely it is the word: 1 for the word itself."""

MOST_SPELLINGS = 200
_DERIVED = re.compile(r"(?<=...)(?:at|it|t)?(?:ion|ment|er|or|ant|ent|[ae]nc|ist|al|ly|iv|ity|ship|est|y)$")


class Vocabulary:
    def __init__(self, known: Collection[str]) -> None:
        self._known = known
        # One text, so that looking inside every term is one scan at the speed of C.
        self._text = "\n".join(["", *(term for term in known if term.isascii() and term.isalpha()), ""])
        self._skeletons: dict[str, list[str]] = {}
        for term in re.findall(r"(?m)^.[^aeiou\n]{2,6}$", self._text):
            self._skeletons.setdefault(term[0], []).append(term)

    def __contains__(self, term: str) -> bool:
        return term in self._known

    def spellings(self, word: str) -> Spellings:
        found: Spellings = {}
        for term, strength in self._candidates(word):
            if term in self._known and strength > found.get(term, 0):
                found[term] = strength
        return found

    def parts(self, word: str) -> list[str]:
        """`order` and `items` for `orderitems`, if the database has those words but not the whole."""
        if stem(word) not in self._known:
            for cut in range(len(word) - 2, 2, -1):
                if stem(word[:cut]) in self._known and stem(word[cut:]) in self._known:
                    return [word[:cut], word[cut:]]
        return []

    def _candidates(self, word: str) -> Iterator[tuple[str, float]]:
        root = stem(word)
        yield root, 1
        related = glossary().get(root, {})
        yield from related.items()
        yield from ((term, 0.95) for term, sure in related.items() if sure == SAME and _shortens(term, word))
        if not (word.isascii() and word.isalpha() and len(root) >= 3):
            return
        yield from self._compounds(root, word)
        yield from self._relatives(root)
        yield from self._abbreviations(word, 0.35 if root in self._known else 0.55)
        if root not in self._known and not related and len(root) >= 5:
            yield from ((slip, 0.5) for slip in _slips(root))

    def _containing(self, piece: str) -> Iterator[str]:
        end = 0
        for _ in range(MOST_SPELLINGS):
            if (at := self._text.find(piece, end)) < 0:
                return
            end = self._text.index("\n", at + 1)
            yield self._text[self._text.rindex("\n", 0, at + 1) + 1 : end]

    def _compounds(self, root: str, word: str) -> Iterator[tuple[str, float]]:
        """Run-together names. `age` is in `userage` but hardly in `language`: the rest must make sense."""
        for term in self._containing(root):
            before, _, after = term.partition(root)
            after = min(after, after.removeprefix("e"), after.removeprefix("s"), key=self._oddness)
            oddness = self._oddness(before) + self._oddness(after)
            if oddness == 0:
                yield term, 0.85
            elif len(word) >= 5 or (len(word) == 4 and word in term and not (before and after)):
                yield term, 0.7 if len(word) >= 6 else 0.45
            elif not before:
                yield term, 0.3

    def _oddness(self, piece: str) -> int:
        is_word = piece in ("", "id", "no") or (len(piece) > 2 and stem(piece) in self._known)
        return 0 if is_word else 1

    def _relatives(self, root: str) -> Iterator[tuple[str, float]]:
        """`treatment` for `treated`, `cite` for `citation`."""
        base = _DERIVED.sub("", root)
        for term in self._containing("\n" + base):
            if {term, _DERIVED.sub("", term)} & {base, root}:
                yield term, 0.7 if len(base) > 3 else 0.4

    def _abbreviations(self, word: str, strength: float) -> Iterator[tuple[str, float]]:
        """The start of the word, or the word with its vowels and perhaps more left out."""
        for length in range(3, len(word) - 1):
            yield stem(word[:length]), strength if length > 3 else strength * 0.7
        for term in self._skeletons.get(word[0], ()):
            if term[1] in word and _shortens(term, word):
                yield term, strength + 0.1 * (len(term) - 2)


def _shortens(short: str, word: str) -> bool:
    letters = iter(word)
    return all(letter in letters for letter in short)


def _slips(word: str) -> Iterator[str]:
    """What one slip of the finger may have been made from."""
    for at in range(1, len(word)):
        start, rest = word[:at], word[at:]
        yield start + rest[1:]
        yield start + rest[1:2] + rest[0] + rest[2:]
        for letter in "abcdefghijklmnopqrstuvwxyz":
            yield start + letter + rest
