"""Demonstrations for the warm start. They show well-formed calls, and know nothing of the task."""

import numpy as np

from jmarl.llm.memory.store import KINDS, Memory, sentences_of, words_of
from jmarl.llm.memory.tools import DONE, INSERT, UPDATE, View, written

KEPT = 0.75  # the chance that a sentence is noted
MOST_CALLS, MOST_WORDS = 3, 30
SIMILAR = 0.6  # the Jaccard index from which a sentence may replace an entry


def demonstration(chunk: str, memory: Memory, view: View, rng: np.random.Generator) -> str:
    """Note some sentences as they are: as new facts, or in place of a very similar one."""
    kind, sentences = KINDS[0], sentences_of(chunk)
    picked = np.sort(rng.permutation(len(sentences))[:MOST_CALLS])
    shown, calls = [memory.lists[kind].texts[id_] for id_ in view.ids[kind]], []
    for sentence in (sentences[index] for index in picked if rng.random() < KEPT):
        note = " ".join(sentence.split()[:MOST_WORDS])
        similar = [n for n, text in enumerate(shown, 1) if _jaccard(text, note) >= SIMILAR]
        if note in shown:
            continue
        if similar and rng.random() < 0.5:
            calls.append(
                written(UPDATE, memory_type=kind, new_content=note, memory_id=str(similar[0]))
            )
        else:
            calls.append(written(INSERT, memory_type=kind, content=note))
    return "\n".join(calls) or DONE


def _jaccard(one: str, other: str) -> float:
    first, second = set(words_of(one)), set(words_of(other))
    return len(first & second) / max(1, len(first | second))
