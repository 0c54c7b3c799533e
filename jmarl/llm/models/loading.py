"""Language models by name, and trained ones as folders that `transformers` loads."""

import dataclasses
import json
import math
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import flax.linen as nn
import huggingface_hub
import jax
import numpy as np

from jmarl.errors import UsageError, require
from jmarl.host.imports import defined_in, is_file
from jmarl.host.machine import device_memory
from jmarl.llm.models.config import DecoderConfig, decoder_config
from jmarl.llm.models.decoder import Decoder
from jmarl.llm.models.lora import merged
from jmarl.llm.models.scratch import is_scratch, scratch_folder
from jmarl.llm.models.tokenizer import Tokenizer, Tokens
from jmarl.llm.models.weights import Weights, read_json, write_weights
from jmarl.settings.language import LanguageSettings

GENERATION = "generation_config.json"
COMPANIONS = (  # of config.json and the weights
    *("tokenizer.json", "tokenizer_config.json"),
    *("special_tokens_map.json", "chat_template.jinja"),
)


@dataclasses.dataclass(frozen=True, eq=False)
class LanguageModel:
    """`module` has `__call__` and `unembedding` as `Decoder` has them."""

    module: nn.Module
    params: Any  # its "params" collection, or `Weights` to read it from
    tokenizer: Tokenizer
    context: int  # the most tokens in a prompt and its completion

    def read(self, precision: str = "float32") -> Any:
        """A fresh copy of the parameters, on the host."""
        if isinstance(self.params, Weights):
            return self.params.read(precision)
        return jax.tree.map(np.array, self.params)

    def require_fit(
        self, reader: str, texts: Sequence[str], prompts: Sequence[Tokens], room: int
    ) -> None:
        for text, prompt in zip(texts, prompts, strict=True):
            require(prompt, f"A prompt for {reader} is empty.")
            require(
                len(prompt) + room <= self.context,
                f"A prompt of {len(prompt):,} tokens and up to {room:,} new ones exceed the "
                f"context of {reader}, {self.context:,} tokens. It begins {text[:60]!r}.",
            )

    @property
    def width(self) -> int:
        if isinstance(self.params, Weights):
            return self.params.config.width
        table: Any = self.module.apply({"params": self.params}, method="unembedding")
        return table.shape[1]

    @property
    def size(self) -> int:
        if isinstance(self.params, Weights):
            return sum(math.prod(shape) for shape in self.params.config.shapes.values())
        return sum(x.size for x in jax.tree.leaves(self.params))

    @property
    def version(self) -> str:
        return self.params.fingerprint() if isinstance(self.params, Weights) else str(self.size)


def load_model(
    name: str, cfg: LanguageSettings | None = None, words: Sequence[str] = ()
) -> LanguageModel:
    """The model that `algo.model=name` means. `words` are a scratch model's vocabulary."""
    cfg = cfg or LanguageSettings()
    if is_file(name):
        return defined_in(name, "model", LanguageModel)
    folder = scratch_folder(name, tuple(words)) if is_scratch(name) else _folder(name)
    config = _config(folder, name)
    weights, tokenizer = (
        Weights(folder, config),
        Tokenizer.from_folder(folder, cfg.chat, cfg.thinking),
    )
    require(
        tokenizer.size <= config.vocabulary,
        f"{name} has {tokenizer.size} tokens, and embeddings for only {config.vocabulary}.",
    )
    lora_scale, room = (
        cfg.lora_alpha / max(cfg.lora_rank, 1),
        device_memory(jax.local_devices()[0])[0],
    )
    module = Decoder(weights.config, cfg.chosen_precision, cfg.remat, lora_scale, room)
    return LanguageModel(module, weights, tokenizer, config.context)


def export_model(model: LanguageModel, trained: dict[str, Any], folder: Path) -> None:
    """Write `model` with the collections `trained`. In bfloat16, small updates would be lost."""
    module, weights = model.module, model.params
    require(isinstance(weights, Weights), "Only a model that came from a checkpoint exports.")
    params = trained.get("params") or merged(model.read(), trained["lora"], module.lora_scale)
    folder.mkdir(parents=True)
    write_weights(params, weights.config, folder)
    fields = read_json(weights.folder / "config.json") | {"dtype": "float32"}
    fields |= {"torch_dtype": "float32", "tie_word_embeddings": weights.config.tied}
    (folder / "config.json").write_text(json.dumps(fields, indent=2))
    # The base's penalties and truncation played no part in training, and would change the text.
    generation = read_json(weights.folder / GENERATION)
    kept = {key: value for key, value in generation.items() if key.endswith("_token_id")}
    if kept:
        (folder / GENERATION).write_text(json.dumps(kept, indent=2))
    for name in COMPANIONS:
        if (weights.folder / name).exists():
            shutil.copyfile(weights.folder / name, folder / name)


def _folder(name: str) -> Path:
    if Path(name).is_dir():
        return Path(name)
    require(not Path(name).is_absolute(), f"There is no model folder {name}.")
    repo, _, pinned = name.partition("@")
    revision = pinned or None
    try:  # The config comes first, so that an unsupported model's weights are never fetched.
        config = huggingface_hub.hf_hub_download(repo, "config.json", revision=revision)
        _config(Path(config).parent, name)
        files = ["config.json", "model*.safetensors*", GENERATION, *COMPANIONS]
        return Path(
            huggingface_hub.snapshot_download(repo, revision=revision, allow_patterns=files)
        )
    except huggingface_hub.errors.GatedRepoError:
        raise UsageError(
            f"{repo} is gated. Accept its terms on its page on the hub, and then run "
            "`hf auth login` or set HF_TOKEN."
        ) from None
    except (OSError, huggingface_hub.errors.HFValidationError) as error:
        cause = " ".join(str(error).split())[:400]  # its first line has only the status
        raise UsageError(f"{name} is no folder, and the hub did not supply it: {cause}") from None


def _config(folder: Path, name: str) -> DecoderConfig:
    require((folder / "config.json").is_file(), f"{name} has no config.json.")
    return decoder_config(read_json(folder / "config.json"), name)
