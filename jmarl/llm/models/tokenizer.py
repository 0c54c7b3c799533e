"""A checkpoint's tokenizer and chat template."""

import json
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2
import jinja2.sandbox
import tokenizers

from jmarl.errors import UsageError, require
from jmarl.llm.models.weights import read_json

Tokens = tuple[int, ...]
# A Unicode noncharacter. Put inside a special token's name, it stops the name from matching; the
# normaliser then removes it, so that the name is encoded as the plain text that it is.
BREAK = "\uffff"


class Tokenizer:
    """Text stays text: only the template can produce a special token."""

    def __init__(
        self,
        definition: Mapping[str, Any],
        stops: Collection[int],
        template: str | None = None,
        variables: Mapping[str, Any] | None = None,
    ) -> None:
        """`definition` is a tokenizer.json's content, and `stops` the ids that end a completion.

        `variables` are for the template. Its "eos_token" ends a completion too.
        """
        added = [
            each | {"normalized": False} if each["special"] else each
            for each in definition["added_tokens"]
        ]
        mend = {"type": "Replace", "pattern": {"String": BREAK}, "content": ""}
        steps = [step for step in (mend, definition.get("normalizer")) if step]
        changes = {"added_tokens": added, "normalizer": {"type": "Sequence", "normalizers": steps}}
        backend: Any = tokenizers.Tokenizer.from_str(
            json.dumps({**definition, **changes, "truncation": None, "padding": None})
        )
        # The library's version 1 has this step, and `transformers` 5 installs an earlier one.
        self.backend = backend.compile() if hasattr(backend, "compile") else backend
        names = "|".join(re.escape(each["content"]) for each in added if each["special"])
        self._special = re.compile(f"(?={names or '(?!)'})(.)", re.S)
        self.template, self.variables = template and _compiled(template), dict(variables or {})
        end = self.backend.token_to_id(self.variables.get("eos_token", ""))
        self.stops = tuple(stop for stop in dict.fromkeys((end, *stops)) if stop is not None)
        self.size = self.backend.get_vocab_size()

    @classmethod
    def from_folder(cls, folder: Path, chat: bool = True, thinking: bool = False) -> "Tokenizer":
        path = folder / "tokenizer.json"
        require(path.is_file(), f"{folder} has no tokenizer.json.")
        fields = read_json(folder / "special_tokens_map.json")
        fields |= read_json(folder / "tokenizer_config.json")
        named = {
            key: value["content"] if isinstance(value, dict) else value
            for key, value in fields.items()
            if key.endswith("_token") and isinstance(value, str | dict)
        }
        stops: list[Any] = []
        for name in ("config.json", "generation_config.json"):
            ids = read_json(folder / name).get("eos_token_id")
            stops += ids if isinstance(ids, list) else [ids]
        template = fields.get("chat_template")
        if isinstance(template, list):
            template = {each["name"]: each["template"] for each in template}.get("default")
        if (folder / "chat_template.jinja").exists():
            template = (folder / "chat_template.jinja").read_text("utf-8")
        variables = named | {"enable_thinking": thinking}
        try:
            return cls(read_json(path), stops, template if chat else None, variables)
        except Exception as error:  # the library raises no narrower type
            raise UsageError(f"Cannot read the tokenizer in {folder}: {error}") from None

    def prompts(self, texts: Sequence[str]) -> list[Tokens]:
        """Each text as a user's message that awaits its answer, if there is a template."""
        wrapped = [self._as_message(self._plain(text)) for text in texts]
        found = self.backend.encode_batch(wrapped, add_special_tokens=not self.template)
        return [tuple(each.ids) for each in found]

    def encode(self, text: str) -> Tokens:
        return tuple(self.backend.encode(self._plain(text), add_special_tokens=False).ids)

    def completion(self, text: str) -> Tokens:
        """What a model would have to produce to answer with `text` and stop."""
        return self.encode(text) + self.stops[:1]

    def decode(self, tokens: Sequence[int]) -> str:
        return self.backend.decode([token for token in tokens if token not in self.stops])

    def _plain(self, text: str) -> str:
        return self._special.sub(rf"\1{BREAK}", text)

    def _as_message(self, text: str) -> str:
        if not self.template:
            return text
        messages = [{"role": "user", "content": text}]
        try:
            return self.template.render(
                messages=messages, add_generation_prompt=True, **self.variables
            )
        except jinja2.TemplateError as error:
            raise UsageError(f"The model's chat template failed: {error}") from None


def _compiled(template: str) -> Any:
    """With the whitespace rules and helpers that `transformers` gives a template."""

    def raise_exception(message: str) -> None:
        raise jinja2.TemplateError(message)

    jinja = jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    # No `strftime_now`: templates then use a fixed date, and a run does not depend on the day.
    jinja.globals["raise_exception"] = raise_exception
    jinja.filters["tojson"] = lambda value, indent=None: json.dumps(
        value, ensure_ascii=False, indent=indent
    )
    try:  # The `generation` tag only marks a span for training.
        return jinja.from_string(
            re.sub(r"({%-?\s*(?:end)?)generation(\s*-?%})", r"\1with\2", template)
        )
    except jinja2.TemplateError as error:
        raise UsageError(f"Cannot read the model's chat template: {error}") from None
