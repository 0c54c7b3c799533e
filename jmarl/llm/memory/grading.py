"""Scores of a reader's answers by rule. Mem-alpha's sources are graded as Mem-alpha grades them."""

import re

from jmarl.llm.memory.store import words_of
from jmarl.llm.tasks.streams import Question

FREE_WORDS = 10  # a mention may be this much longer than the right answer, at no cost
MARKED = (r"<answer>(.*?)</answer>", r"\\box(?:ed)?\{((?:[^{}]|\{[^{}]*\})*)\}")


def grade(question: Question, answer: str) -> float:
    """From 0 to 1, in any letter case."""
    scoring, rights = question["scoring"], question["answers"]
    if scoring == "label":
        marked = (re.search(pattern, answer, re.S | re.I) for pattern in MARKED)
        said = words_of(next((found[1] for found in marked if found), answer))
        return float(said[said[:1] == ["label"] :] in map(words_of, rights))
    if scoring == "mention":
        return _mention(question, words_of(answer))
    held = [right.strip().lower() in answer.lower() for right in rights]
    return sum(held) / len(held) if scoring == "keywords" else float(any(held))


def _mention(question: Question, said: list[str]) -> float:
    """By whole words. Listing many guesses does not pay."""

    def mentions(text: str) -> bool:
        return f" {' '.join(words_of(text))} " in f" {' '.join(said)} "

    if any(map(mentions, question["rivals"])):
        return 0.0
    longest = max((len(words_of(x)) for x in question["answers"] if mentions(x)), default=0)
    return min(1.0, (longest + FREE_WORDS) / len(said)) if longest else 0.0
