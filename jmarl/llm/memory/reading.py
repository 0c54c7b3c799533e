"""The frozen reader that answers from a memory, and the judge of calls and answers."""

import itertools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from jmarl.errors import require
from jmarl.llm.memory.grading import grade
from jmarl.llm.memory.store import CORE, KINDS, Memory, bm25_ranking, sentences_of, words_of
from jmarl.llm.memory.tools import DELETE, Call
from jmarl.llm.responders import Responder
from jmarl.llm.roles import Role, helper_roles
from jmarl.llm.tasks.streams import Question
from jmarl.llm.team import Team
from jmarl.settings.memory import MemorySettings

LOOKUP = "lookup"
SHORT, LONG = 32, 512  # tokens of an answer; the second is Mem-alpha's limit
FITTING = {
    CORE: "a real summary, and no placeholder",
    KINDS[0]: "a fact",
    KINDS[1]: "an event, together with its time",
}
TIME = r"\d|yesterday|today|tomorrow|(mon|tues|wednes|thurs|fri|satur|sun)day|morning|evening|night"


class Frozen(Responder):
    """The reader or the judge: a network of the team, a model at an endpoint, or neither."""

    def __init__(self, name: str, cfg: MemorySettings, agent: Role) -> None:
        model, url = getattr(cfg, f"{name}_model"), getattr(cfg, f"{name}_url")
        require(model or not url, f"algo.{name}_url needs algo.{name}_model, a model's name.")
        super().__init__(model, url, thinking=cfg.thinking, whole=True)
        self.name, self.cfg, self.roles = name, cfg, {}
        if not url and model != LOOKUP and (model or name == "reader"):
            self.roles = helper_roles([name], [agent], name, cfg, owns="nothing", lr=None)

    def __bool__(self) -> bool:
        return bool(self.endpoint or self.roles)

    def ask(self, team: Team, prompts: Sequence[str], room: int = SHORT) -> list[str]:
        room = self.cfg.answer_tokens or room
        return self.respond(lambda: team.networks[self.name], prompts, room)

    def agrees(self, team: Team, questions: Sequence[str]) -> list[bool]:
        replies = self.ask(team, [f"{question}\nAnswer yes or no." for question in questions])
        verdicts = [[word for word in words_of(x) if word in ("yes", "no")] for x in replies]
        for reply, verdict in zip(replies, verdicts, strict=True):
            require(
                verdict or not self.endpoint,
                f"The {self.name}'s endpoint said neither yes nor no, but {reply!r:.100}.",
            )
        return [verdict[:1] == ["yes"] for verdict in verdicts]


def retrieve(memory: Memory, questions: Sequence[str], cfg: MemorySettings) -> list[list[str]]:
    """For each question the core, and BM25's best entries of each list, oldest first."""
    notes = [[memory.core] * bool(memory.core) for _ in questions]
    for entries in memory.lists.values():
        texts = list(entries.texts.values())
        for own, ranking in zip(notes, bm25_ranking(texts, questions, cfg.retrieved), strict=True):
            fits = np.cumsum([len(texts[i]) for i in ranking]) <= cfg.reader_characters / len(KINDS)
            own += [texts[i] for i in sorted(itertools.compress(ranking, fits))]
    return notes


def read(
    reader: Frozen, team: Team, asked: Sequence[tuple[str, Sequence[str]]], brief: bool = True
) -> list[str]:
    """The answer to each question, from its notes alone."""
    if not reader:
        return [_best_sentence(question, notes) for question, notes in asked]
    request = "Later notes replace earlier ones. Answer from the notes"
    request += ", in a few words." if brief else "."
    listed = ("".join(f"- {' '.join(note.split())}\n" for note in notes) for _, notes in asked)
    prompts = [f"Notes:\n{own}\n{request}\n{q}" for own, (q, _) in zip(listed, asked, strict=True)]
    return reader.ask(team, prompts, SHORT if brief else LONG)


def grades(judge: Frozen, team: Team, answered: Sequence[tuple[Question, str]]) -> list[float]:
    judged = [
        f"Question: {q['question']}\nRight answer: {q['answers'][0]}\nGiven answer: {answer}\n"
        "Does the given answer agree with the right one?"
        for q, answer in answered
        if q["scoring"] == "judge"
    ]
    verdicts = iter(judge.agrees(team, judged) if judged else ())
    return [float(next(verdicts)) if q["scoring"] == "judge" else grade(q, a) for q, a in answered]


def fitting(judge: Frozen, team: Team, calls: Sequence[Call]) -> list[bool]:
    """Whether each call suits its kind of memory. A delete that succeeds does."""
    writes = [call for call in calls if call.succeeded and call.tool != DELETE]
    verdicts: Any = map(_fits_by_rule, writes)
    if judge:
        verdicts = iter(
            judge.agrees(team, [f"{c.content}\n\nIs this {FITTING[c.kind]}?" for c in writes])
        )
    return [call.succeeded and (call.tool == DELETE or next(verdicts)) for call in calls]


def _fits_by_rule(call: Call) -> bool:
    timed = call.kind != KINDS[1] or re.search(TIME, call.content.lower())
    return len(words_of(call.content)) >= 3 and bool(timed)


def _best_sentence(question: str, notes: Sequence[str]) -> str:
    wanted = set(words_of(question))
    latest_first = [sentence for note in notes for sentence in sentences_of(note)][::-1]
    return max(latest_first, key=lambda each: len(wanted & set(words_of(each))), default="")
