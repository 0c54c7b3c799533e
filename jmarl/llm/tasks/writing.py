"""Two agents write texts that must fit together: TLDR summaries, and an arXiv introduction."""

import math
import re
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from jmarl.llm.tasks.base import Attempt, Item, Score, TextTask
from jmarl.llm.tasks.tables import Row, load_items

Trapezoid = tuple[float, float, float, float]  # zero at the outer two, and full between the inner
STOPWORDS = frozenset(
    """a about after all also am an and any are as at be been before being but by can could did do
    does for from had has have he her here him his how i if in into is it its me more my no not of
    on or our out she so some than that the their them then there these they this those to up us was
    we were what when which while who why will with would you your""".split()  # noqa: SIM905
)
CONNECTIVES = {
    "addition": "also|additionally|furthermore|moreover|in addition|besides",
    "contrast": "however|but|yet|in contrast|on the other hand|whereas",
    "cause": "because|since|due to|owing to",
    "result": "therefore|thus|hence|consequently|as a result",
    "sequence": "first|second|third|next|then|finally",
    "time": "meanwhile|afterwards|eventually|previously|subsequently",
    "example": "for example|for instance|such as|specifically",
    "emphasis": "indeed|in fact|notably|importantly|especially",
    "comparison": "similarly|likewise|in the same way|compared to|compared with",
    "concession": "although|though|despite|nevertheless|even so",
    "condition": "if|unless|provided that|otherwise",
    "summary": "overall|in summary|in conclusion|in short|ultimately",
}


class Rubric(NamedTuple):
    """Ratios are the second text's over the first's."""

    words: tuple[int, int]
    length_ratio: Trapezoid
    vocabulary_ratio: Trapezoid
    full_overlap: float  # the Jaccard index that earns all of its level
    connected: tuple[int, ...]  # the texts that should use connectives


TLDR = Rubric((8, 256), (1.1, 1.6, 3.2, 5), (1.3, 2, math.inf, math.inf), 0.03, (1,))
ARXIV = Rubric((128, 256), (0.8, 1.3, 1.6, 2), (0.5, 0.7, 1.3, 1.7), 0.23, (0, 1))


def tldr(data: str | None = None, eval_data: str | None = None, held_out: float = 0.33) -> TextTask:
    def parse(row: Row) -> Item:
        return row.text("prompt", "post", "text")

    requests = ("Summarise this post briefly.", "Summarise this post in detail.")
    return _writing(load_items("tldr", data, eval_data, held_out, parse), requests, TLDR)


def arxiv(
    data: str | None = None, eval_data: str | None = None, held_out: float = 0.25
) -> TextTask:
    def parse(row: Row) -> Item:
        return row.text("abstract", "abstract_text", "prompt", "text")

    requests = (
        "Write the background and motivation of the paper with this abstract, in about 140 words.",
        "Describe the method and results of the paper with this abstract, in about 200 words.",
    )
    return _writing(load_items("arxiv", data, eval_data, held_out, parse), requests, ARXIV)


def writing_score(texts: Sequence[str], rubric: Rubric) -> Score:
    """Five levels that add up to 3. Earning nothing at one of the first three ends the scoring."""
    texts = [text.strip() for text in texts]
    words = [re.findall(r"\w+(?:['’]\w+)*", text.lower()) for text in texts]
    levels = dict.fromkeys(("words", "length", "vocabulary", "overlap", "connectives"), 0.0)
    if all(rubric.words[0] <= len(own) <= rubric.words[1] for own in words):
        levels["words"] = 0.5
        levels["length"] = _inside(len(texts[1]) / len(texts[0]), rubric.length_ratio)
    if levels["length"]:
        ratio = len(set(words[1])) / len(set(words[0]))
        levels["vocabulary"] = 0.5 * _inside(ratio, rubric.vocabulary_ratio)
    if levels["vocabulary"]:
        first, second = (set(own) - STOPWORDS for own in words)
        jaccard = len(first & second) / max(1, len(first | second))
        levels["overlap"] = 0.6 * min(jaccard / rubric.full_overlap, 1)
        flow = [_flow(" ".join(words[index])) for index in rubric.connected]
        levels["connectives"] = 0.4 * sum(flow) / len(flow)
    return Score(sum(levels.values()), {f"level/{name}": x for name, x in levels.items()})


def _writing(items: dict[str, list[Item]], requests: Sequence[str], rubric: Rubric) -> TextTask:
    def reward(attempts: Sequence[Attempt]) -> list[Score]:
        return [writing_score(attempt.completions, rubric) for attempt in attempts]

    formatters = [partial("{}\n\n{}".format, request) for request in requests]
    return TextTask(**items, formatters=formatters, reward=reward)  # type: ignore[arg-type]


def _inside(ratio: float, corners: Trapezoid) -> float:
    rise = np.interp(ratio, corners[:2], (0, 1))
    return float(rise if ratio <= corners[2] else np.interp(ratio, corners[2:], (1, 0)))


def _flow(text: str) -> float:
    kinds = sum(bool(re.search(rf"\b({phrases})\b", text)) for phrases in CONNECTIVES.values())
    return 0.4 + 0.05 * (kinds - 1) if kinds else 0.0
