"""Streams of text with questions at their end: generated, or in Mem-alpha's format."""

import dataclasses
import re
from typing import Literal, TypedDict

import numpy as np

from jmarl.errors import require
from jmarl.llm.memory import tools
from jmarl.llm.memory.store import words_of
from jmarl.llm.tasks.base import Problems
from jmarl.llm.tasks.tables import Row, load_items

Scoring = Literal["mention", "substring", "label", "keywords", "judge"]
# By a pattern of the whole `data_source`: the scoring, and what separates an answer's keywords.
SCORINGS: dict[str, tuple[Scoring, str | None]] = {
    "squad|hotpotqa|ruler(_.*)?": ("substring", None),
    "perltqa": ("keywords", ";"),
    "booksum|infbench_sum(_.*)?": ("keywords", ","),
    "(lme|longmemeval)(_.*)?": ("judge", None),
    "(icl|ttl|pubmed)([-_].*)?": ("label", None),
}
NAMES = "Ada Ben Cleo Dev Eva Finn Gus Hana Ivo Jade Kai Lena Max Nora Omar Pia"
VALUES = {
    "city": "Oslo Rome Lima Cairo Delhi Paris Quito Seoul",
    "pet": "cat dog fish horse rabbit parrot turtle goat",
    "drink": "tea coffee milk juice water cocoa soda cider",
}
FACT, QUESTION = "The {0} of {1} is {2}.", "What is the {0} of {1}?"
RUMOUR = "Falsely, the {0} of {1} is {2}."
CHATTER = ("The weather is dull.", "Nothing much happens.", "The train is late again.")
MOST_SENTENCES = 10_000_000


class Question(TypedDict):
    question: str
    answers: list[str]  # any one is right; for keywords, all are wanted
    scoring: Scoring
    rivals: list[str]  # an answer that names one of these is wrong


class Stream(TypedDict):
    chunks: list[str]
    questions: list[Question]


@dataclasses.dataclass(frozen=True, kw_only=True)
class StreamTask(Problems):
    """Its items are `Stream`s."""

    def first_prompts(self) -> list[list[str]]:
        """Each chunk by itself; a prompt is no shorter."""
        return [list({x: 0 for stream in (*self.items, *self.held_out) for x in stream["chunks"]})]


def memory(
    data: str | None = None,
    eval_data: str | None = None,
    held_out: float = 0.2,
    streams: int = 512,
    chunks: int = 6,
    sentences: int = 1,
) -> StreamTask:
    """Without `data`, `streams` are generated, of `chunks` chunks of so many `sentences`."""
    if data:
        return StreamTask(**load_items("", data, eval_data, held_out, _parse))
    require(not eval_data, "env.eval_data needs env.data.")
    require(0 <= held_out < 1, f"env.held_out must be at least 0 and below 1, not {held_out}.")
    require(
        min(streams, chunks, sentences) >= 1 and streams * chunks * sentences <= MOST_SENTENCES,
        f"env.streams, chunks and sentences must be at least 1, "
        f"and their product at most {MOST_SENTENCES:,}.",
    )
    made = [fact_stream(np.random.default_rng(seed), chunks, sentences) for seed in range(streams)]
    text = " ".join(
        [tools.WORDS, FACT, RUMOUR, QUESTION, NAMES, *CHATTER, *VALUES, *VALUES.values()]
    )
    words, aside = re.findall(r"\w+|[^\w\s]+", f'{text} ." ."}} .",'), int(held_out * streams)
    return StreamTask(items=made[aside:], held_out=made[:aside], words=words)


def fact_stream(rng: np.random.Generator, chunks: int, sentences: int = 1) -> Stream:
    """Facts that later ones replace, false reports that contradict them, and chatter."""
    subjects = [(topic, name) for topic in VALUES for name in NAMES.split()]
    picked = rng.permutation(len(subjects))[: max(1, chunks * sentences // 3)]
    truth: dict[tuple[str, str], str] = {}
    lines = []
    for _ in range(chunks * sentences):
        subject, kind = subjects[rng.choice(picked)], rng.random() if truth else 0
        value = str(rng.choice([x for x in VALUES[subject[0]].split() if x != truth.get(subject)]))
        if kind < 0.5:
            truth[subject] = value
        template = FACT if kind < 0.5 else RUMOUR if kind < 0.85 else str(rng.choice(CHATTER))
        lines.append(template.format(*subject, value))
    questions = [
        Question(
            question=QUESTION.format(*subject),
            answers=[value],
            scoring="mention",
            rivals=[x for x in VALUES[subject[0]].split() if x != value],
        )
        for subject, value in truth.items()
    ]
    joined = [" ".join(lines[at : at + sentences]) for at in range(0, len(lines), sentences)]
    return Stream(chunks=joined, questions=questions)


def _parse(row: Row) -> Stream:
    source, chunks = row.text("data_source").lower(), row.nested("chunks", list)
    row.require(all(isinstance(x, str) and x.strip() for x in chunks), "every chunk must be a text")
    known = (kind for key, kind in SCORINGS.items() if re.fullmatch(key, source.strip()))
    scoring, separator = next(known, ("mention", None))
    questions = []
    for number, cells in enumerate(row.nested("questions_and_answers", list), 1):
        pair = Row(f"{row.place}, question {number}", cells)
        given = pair.cell("answer")
        given = given.get("text") if isinstance(given, dict) else given
        given = given.split(separator) if separator and isinstance(given, str) else given
        listed = given if isinstance(given, list) else [given]
        answers = [str(x) for x in listed if isinstance(x, str | int | float) and words_of(str(x))]
        pair.require(answers, "the answer has no words")
        answers = answers[:1] if source in ("squad", "hotpotqa") else answers
        if scoring == "label":
            pair.cells["question"] = pair.text("question") + "\nAnswer with the label alone."
        questions.append(
            Question(question=pair.text("question"), answers=answers, scoring=scoring, rivals=[])
        )
    return Stream(chunks=chunks, questions=questions)
