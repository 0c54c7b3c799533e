"""The memory itself: a core paragraph, and lists of facts and of events."""

import itertools
import json
import logging
import math
import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from jmarl.errors import UsageError, require
from jmarl.host.files import replace_text

FORMAT = 1
CORE, KINDS = "core_memory", ("semantic_memory", "episodic_memory")
POSTINGS = 32  # the newest entries with a word that `related` looks at, so its time is bounded


def words_of(text: str) -> list[str]:
    return re.findall(r"\w+", text.lower())


def sentences_of(text: str) -> list[str]:
    return [part.strip() for part in re.split(r"(?<=[.!?])\s+|\n", text) if part.strip()]


def bm25_ranking(texts: Sequence[str], queries: Sequence[str], count: int) -> list[list[int]]:
    """For each query the best `count` texts that share a word with it; in a tie, the later."""
    import bm25s  # slow to import

    logging.getLogger("bm25s").setLevel(logging.WARNING)  # it sets itself to DEBUG
    corpus = [words_of(text) for text in texts]
    if not any(corpus):
        return [[] for _ in queries]
    index = bm25s.BM25()
    index.index(corpus, show_progress=False)

    def ranking(words: list[str]) -> list[int]:
        scores = index.get_scores(words)
        return [i for i in scores.argsort(stable=True)[::-1][:count] if scores[i] > 0]

    return [ranking(words) if words else [] for words in map(words_of, queries)]


class Entries:
    """Texts by id, oldest first. Ids count up, so none is ever used twice."""

    def __init__(self) -> None:
        self.texts: dict[int, str] = {}
        self._ids, self._known = itertools.count(), set[str]()
        self._with_word: dict[str, dict[int, None]] = {}

    def insert(self, text: str, id_: int | None = None) -> bool:
        if text in self._known:
            return False
        id_ = next(self._ids) if id_ is None else id_
        self.texts[id_] = text
        self._known.add(text)
        for word in words_of(text):
            self._with_word.setdefault(word, {})[id_] = None
        return True

    def delete(self, id_: int) -> bool:
        if id_ not in self.texts:
            return False
        text = self.texts.pop(id_)
        self._known.remove(text)
        for word in set(words_of(text)):
            del self._with_word[word][id_]
        return True

    def update(self, id_: int, text: str) -> bool:
        return text not in self._known and self.delete(id_) and self.insert(text, id_)

    def latest(self, count: int) -> list[int]:
        return list(itertools.islice(reversed(self.texts), count))

    def related(self, text: str, count: int) -> list[int]:
        """Entries that share rare words with `text`. BM25 would re-index after every change."""
        scores: Counter[int] = Counter()
        for word in dict.fromkeys(words_of(text)):
            holders = self._with_word.get(word, {})
            for id_ in itertools.islice(reversed(holders), POSTINGS):
                scores[id_] += math.log1p(len(self.texts) / len(holders))  # type: ignore[assignment]
        return [id_ for id_, _ in scores.most_common(count)]


class Memory:
    def __init__(self) -> None:
        self.core = ""
        self.lists = {kind: Entries() for kind in KINDS}

    def texts(self) -> list[str]:
        return [self.core, *(text for own in self.lists.values() for text in own.texts.values())]

    def save(self, path: str | os.PathLike[str]) -> None:
        lists = {kind: list(own.texts.values()) for kind, own in self.lists.items()}
        replace_text(Path(path), json.dumps({"format": FORMAT, CORE: self.core, **lists}, indent=1))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Memory":
        try:
            saved = json.loads(Path(path).read_bytes())
        except (OSError, ValueError) as error:
            raise UsageError(f"Cannot read the memory in {path}: {error}") from None
        known = isinstance(saved, dict) and saved.get("format") == FORMAT
        require(known, f"{path} is not a memory of format {FORMAT}.")
        memory, lists = cls(), [saved.get(kind) for kind in KINDS]
        require(
            all(isinstance(own, list) for own in lists)
            and all(isinstance(x, str) for x in itertools.chain([saved.get(CORE)], *lists)),
            f"{path} needs a text as {CORE}, and lists of texts as {' and '.join(KINDS)}.",
        )
        memory.core = saved[CORE]
        for entries, texts in zip(memory.lists.values(), lists, strict=True):
            for text in texts:
                entries.insert(text)
        return memory
