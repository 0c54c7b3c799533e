"""A frozen model that answers prompts greedily, whether it is local or behind an endpoint."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

from jmarl.llm.answering import answer
from jmarl.llm.model_cache import ModelCache
from jmarl.llm.network import Network
from jmarl.llm.placement import Placement
from jmarl.llm.roles import Role
from jmarl.llm.step import stream
from jmarl.llm.thinking import without_thinking
from jmarl.settings.language import LanguageSettings


class Responder:
    """With a `url`, `model` is served there and `options` are its `Endpoint`'s."""

    def __init__(self, model: Any, url: str | None, **options: Any) -> None:
        self.endpoint = None
        if url:
            from jmarl.llm.endpoint import Endpoint  # its SDK is slow to import

            self.endpoint = Endpoint(model, url, **options)

    def respond(
        self, local: Callable[[], Network], prompts: Sequence[str], room: int | None = None
    ) -> list[str]:
        """`local` gives the network, if there is no endpoint. A repeated prompt is asked once."""
        distinct = list(dict.fromkeys(prompts))
        if self.endpoint:
            room = room or self.endpoint.max_new_tokens
            answers = dataclasses.replace(self.endpoint, max_new_tokens=room)(distinct)
        else:
            found = answer([local()], [distinct], 1, None, room)[0] if distinct else []
            answers = [without_thinking(own[0].text) for own in found]
        by_prompt = dict(zip(distinct, answers, strict=True))
        return [by_prompt[prompt] for prompt in prompts]


def responder(model: str, url: str | None) -> Callable[[Sequence[str]], list[str]]:
    """For a task's own use. A local model is checked now, and loaded at the first call."""
    role, models = Role(model, Placement((0,))), ModelCache(LanguageSettings())
    if not url:
        models.model(role)
    local = functools.cache(lambda: Network(model, role, models, stream(0, model)))
    return functools.partial(Responder(model, url).respond, local)
