"""A frozen model that answers prompts, whether it is local or behind an endpoint."""

import functools
from collections.abc import Callable, Sequence

from jmarl.llm.answering import answer
from jmarl.llm.network import Network
from jmarl.llm.placement import Placement
from jmarl.llm.roles import Role
from jmarl.llm.shelf import Shelf
from jmarl.llm.step import stream
from jmarl.settings.language import LanguageSettings

Responder = Callable[[Sequence[str]], list[str]]


def responder(model: str, url: str | None) -> Responder:
    """For a task's own use. A local model is checked now, and loaded at the first call."""
    if url:
        from jmarl.llm.endpoint import Endpoint  # its SDK is slow to import

        return Endpoint(model, url)
    role, shelf = Role(model, Placement((0,))), Shelf(LanguageSettings())
    shelf.model(role)
    network = functools.cache(lambda: Network(model, role, shelf, stream(0, model)))
    return lambda prompts: greedy(network(), prompts)


def greedy(
    network: Network, prompts: Sequence[str], max_new_tokens: int | None = None
) -> list[str]:
    if not prompts:
        return []
    return [own[0].text for own in answer([network], [prompts], 1, None, max_new_tokens)[0]]
