"""Reads keywords or a question as concepts, each with the database's ways to spell it."""

import re
from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

from kingbase_mcp.search.words import (
    HAN_RUN,
    Spellings,
    Vocabulary,
    glossary,
    initials,
    phrase,
    stem,
    terms,
    words,
)

MOST_CONCEPTS, MOST_WORDS, MOST_HAN_CHARACTERS = 100, 200, 400
LONGEST_WORD = 40
MOST_VALUES = 5
FAINT, HAN_WORD, HAN_CHARACTER, COLUMN_NAME = 0.3, 0.7, 0.2, 0.6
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
    ago best currently now often still today week worst yesterday yet
""")))  # fmt: skip
_PHRASING = re.compile(
    r"\b(?:order|group|grouped) (?:them |it |the \w+ )?by\b|\b(?:\w+ending|\w+creasing|alphabetic\w*) order\b"
    r"|\border of\b|\bnumber of\b|^\s*return\b"
    r"|哪些|哪个|哪一|多少|什么|怎么|如何|是否|有没有|请问|帮我|一下|查询|查找|查看|找出|列出|给出|显示|告诉我"
    r"|上个?月|本月|这个月|今天|昨天|今年|去年|本周|上周|最近|最[多少高低大小好]|所有|每个|每一|各个|分别|以及|一共|总共|超过|大于|小于|高于|低于|至少|排序|降序|升序",
    re.IGNORECASE,
)
_QUOTED = re.compile(
    r"(?<![A-Za-z0-9])'((?:[^']|(?<=[A-Za-z])'(?=[A-Za-z])){1,100})'(?![A-Za-z0-9])"
    r'|["“「『‘]([^"”」』’]{1,100})["”」』’]'
)
WHO = re.compile(r"\bwho(?:m|se)?\b|谁", re.IGNORECASE)
PEOPLE = dict.fromkeys(terms("user person customer member employee staff 用户 会员 客户 员工"), 1.0)
_HAN_ASKING = re.compile("数量|名单|名称|名字|信息|情况|详细|平均|统计|数据|相关|对应|一些|知道")
_HAN_GRAMMAR = frozenset("的了是在和与及或有吗呢啊个这那哪些最每各被把从按都也还我你他她它们请为对中里过")


class Concept(NamedTuple):
    weight: float
    spellings: Spellings


def concepts(question: str, vocabulary: Vocabulary) -> dict[str, Concept]:
    """By stem or piece of Chinese. Filler is dropped, unless it is all: a table may be called `every`."""

    def read(text: str, grammar: frozenset[str]) -> dict[str, Concept]:
        found = _english(text, grammar, vocabulary) | dict(_chinese(text, vocabulary))
        return dict(islice((pair for pair in found.items() if pair[1].spellings), MOST_CONCEPTS))

    return read(_PHRASING.sub(" ", question), _GRAMMAR) or read(question, frozenset())


def quoted_values(question: str) -> list[str]:
    """An apostrophe, as in `customers' orders`, opens nothing."""
    found = ("".join(groups).strip() for groups in _QUOTED.findall(question))
    return list(dict.fromkeys(value for value in found if value and value.isprintable()))[:MOST_VALUES]


def telling_words(question: str) -> list[str]:
    """The words and stretches of Chinese that say what is asked about."""
    text = _PHRASING.sub(" ", question)
    english = [
        w[:LONGEST_WORD] for w in words(text)[:MOST_WORDS] if w not in _GRAMMAR and not _says_little(w)
    ]
    return list(dict.fromkeys(english + _han_runs(_HAN_ASKING.sub(" ", text))))


def left_over(word: str, is_found: Callable[[str], bool]) -> list[str]:
    """What is not found of one of those. Chinese has no spaces, so that may be several parts of it."""
    if not HAN_RUN.match(word) or len(word) == 1:
        return [] if is_found(stem(word)) or word in _HAN_GRAMMAR else [word]
    rest = [" " if character in _HAN_GRAMMAR else character for character in word]
    for size in (2, 3, 4):
        for at in range(len(word) - size + 1):
            if is_found(word[at : at + size]):
                rest[at : at + size] = " " * size
    return [part for part in "".join(rest).split() if len(part) > 1]


def _han_runs(text: str) -> list[str]:
    return " ".join(HAN_RUN.findall(text))[:MOST_HAN_CHARACTERS].split()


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
    for run in (typed[at : at + size] for size in (2, 3) for at in range(len(typed) - size + 1)):
        joined = [(stem("".join(run)), 1.0)]
        if len(run) == 3 and grammar.isdisjoint(run[::2]):
            joined.append(("".join(word[0] for word in run), 0.5))
        for term, strength in joined:
            for word in run if term in vocabulary else ():
                if concept := found.get(stem(word)):
                    concept.spellings[term] = max(strength, concept.spellings.get(term, 0))
        # The table that has a column `rental_rate` is meant, more than the table `rental`.
        if (column := phrase(" ".join(run))) and all(term in vocabulary for term in column.split()):
            found[column] = Concept(FAINT if any(map(_says_little, run)) else COLUMN_NAME, {column: 1})


def _chinese(text: str, vocabulary: Vocabulary) -> Iterator[tuple[str, Concept]]:
    runs = _han_runs(text)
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
