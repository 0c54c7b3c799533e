"""Models by name, with one copy of a frozen base for everything that shares its devices."""

import dataclasses
import weakref
from collections.abc import Sequence
from typing import Any

from jmarl.errors import require
from jmarl.llm.models.decoder import Decoder
from jmarl.llm.models.loading import LanguageModel, load_model
from jmarl.llm.roles import Role
from jmarl.settings.language import LanguageSettings


@dataclasses.dataclass(eq=False)
class Base:
    """Frozen collections on their devices. They are freed with the last network that holds them."""

    variables: dict[str, Any]


class ModelCache:
    def __init__(self, cfg: LanguageSettings, words: Sequence[str] = ()) -> None:
        self.cfg, self.words = cfg, words
        self._models: dict[str, LanguageModel] = {}
        self._bases: weakref.WeakValueDictionary[Any, Base] = weakref.WeakValueDictionary()

    def model(self, role: Role) -> LanguageModel:
        if role.model not in self._models:
            self._models[role.model] = load_model(role.model, self.cfg, self.words)
        model = self._models[role.model]
        require(
            role.owns != "adapter" or isinstance(model.module, Decoder),
            f"{role.model} is not jmarl's decoder, so it has no LoRA. Set algo.lora_rank=0.",
        )
        return model

    def base(self, role: Role) -> Base:
        if role.owns == "weights":
            return Base({})
        key = role.model, role.placement
        if (base := self._bases.get(key)) is None:
            params = role.placement.put(self.model(role).read(self.cfg.chosen_precision))
            base = self._bases[key] = Base({"params": params})
        return base
