"""Cuts names, comments and questions into the terms that are compared."""

import re
import unicodedata
from bisect import bisect
from collections import defaultdict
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
