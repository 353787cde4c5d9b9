"""Reads keywords or a question as concepts, each with the database's ways to spell it."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from kingbase_mcp.search.words import HAN_RUN, Spellings, Vocabulary, glossary, initials, stem, words

MOST_CONCEPTS, MOST_WORDS, MOST_HAN_CHARACTERS = 100, 200, 400
LONGEST_WORD = 40
FAINT, HAN_WORD, HAN_CHARACTER = 0.3, 0.7, 0.2
"""Weights beside an English word's 1. Pieces of Chinese overlap, so each counts for less."""

_GRAMMAR = frozenset(words("""
    a about above across after all along also am among an and any are as at be been before being below
    between both but by can could did do does doing during each either ever every for from had has have
    having he her his how i if in into is it its me more most much my neither never no nor not of on once
    only or other our out over per please s she should so some such t than that the their them then there
    these they this those through to too under up us was we were what when where whether which while who
    whom whose why will with within without would you your
"""))  # fmt: skip
# Common in questions about any data, so they say little, even where a schema has them only once.
_ASKING = frozenset(map(stem, words("""
    ascending associated average belong biggest calculate called compare compute contain corresponding count
    data database descending detail different display distinct earliest exceed fewer fewest find first get
    give greater greatest higher highest id include info information larger largest last latest least less
    list lower lowest made many max maximum mean min minimum name number one overall percentage proportion
    provide ratio recent record related respective result return same show smallest sort specific
    sum table tell three top total two unique use used using value want
""")))  # fmt: skip
_PHRASING = re.compile(
    r"\b(?:order|group|grouped) (?:them |it |the \w+ )?by\b|\b(?:\w+ending|\w+creasing|alphabetic\w*) order\b"
    r"|\border of\b|\bnumber of\b|^\s*return\b"
    r"|哪些|哪个|哪一|多少|什么|怎么|如何|是否|有没有|请问|帮我|一下|查询|查找|查看|找出|列出|给出|显示|告诉我"
    r"|所有|每个|每一|各个|分别|以及|一共|总共|超过|大于|小于|高于|低于|至少|排序|降序|升序",
    re.IGNORECASE,
)
_HAN_ASKING = re.compile("数量|名单|名称|名字|信息|情况|详细|平均|统计|数据|相关|对应|一些|知道")
_HAN_GRAMMAR = frozenset("的了是在和与及或有吗呢啊个这那哪些最每各被把从按都也还我你他她它们请为对中里过")


class Concept(NamedTuple):
    weight: float
    spellings: Spellings


def concepts(question: str, vocabulary: Vocabulary) -> list[Concept]:
    """Filler is dropped, unless nothing else is left: a table may be called `every` or 查询."""

    def read(text: str, grammar: frozenset[str]) -> list[Concept]:
        found = _english(text, grammar, vocabulary) | dict(_chinese(text, vocabulary))
        return list(islice((concept for concept in found.values() if concept.spellings), MOST_CONCEPTS))

    return read(_PHRASING.sub(" ", question), _GRAMMAR) or read(question, frozenset())


def _english(text: str, grammar: frozenset[str], vocabulary: Vocabulary) -> dict[str, Concept]:
    typed = [word[:LONGEST_WORD] for word in words(text)[:MOST_WORDS]]
    found: dict[str, Concept] = {}
    for word in dict.fromkeys(typed):
        if word not in grammar:
            weight = FAINT if _says_little(word) else 1
            if stem(word) not in found or weight > found[stem(word)].weight:
                found[stem(word)] = Concept(weight, vocabulary.spellings(word))
            for part in vocabulary.parts(word):
                found.setdefault(stem(part), Concept(weight * 0.6, vocabulary.spellings(part)))
    _add_phrases(typed, grammar, vocabulary, found)
    return found


def _says_little(word: str) -> bool:
    """`ordered` may be about orders, but is more often about sorting."""
    return stem(word) in _ASKING or word == "ordered" or word.isdigit() or len(word) == 1


def _add_phrases(
    typed: list[str], grammar: frozenset[str], vocabulary: Vocabulary, found: dict[str, Concept]
) -> None:
    """`zipcode` is a spelling of both words of `zip code`, and `dob` of those of `date of birth`."""
    for phrase in (typed[at : at + size] for size in (2, 3) for at in range(len(typed) - size + 1)):
        joined = [(stem("".join(phrase)), 1.0)]
        if len(phrase) == 3 and grammar.isdisjoint(phrase[::2]):
            joined.append(("".join(word[0] for word in phrase), 0.5))
        for term, strength in joined:
            for word in phrase if term in vocabulary else ():
                if concept := found.get(stem(word)):
                    concept.spellings[term] = max(strength, concept.spellings.get(term, 0))


def _chinese(text: str, vocabulary: Vocabulary) -> Iterator[tuple[str, Concept]]:
    runs = " ".join(HAN_RUN.findall(text))[:MOST_HAN_CHARACTERS].split()
    for size in (2, 3, 4):
        for piece in (run[at : at + size] for run in runs for at in range(len(run) - size + 1)):
            spellings = vocabulary.spellings(piece)
            plain = _HAN_GRAMMAR.isdisjoint(piece) or piece in glossary()
            if plain and initials(piece) in vocabulary:
                spellings.setdefault(initials(piece), 0.2 * size)
            yield piece, Concept(HAN_WORD if plain and not _HAN_ASKING.match(piece) else FAINT, spellings)
    for character in "".join(runs):
        if character not in _HAN_GRAMMAR:
            yield character, Concept(HAN_CHARACTER, vocabulary.spellings(character))
