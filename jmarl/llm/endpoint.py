"""A model behind an OpenAI-compatible endpoint."""

import dataclasses
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from urllib.parse import urlsplit

import openai

from jmarl.errors import UsageError, require
from jmarl.llm.thinking import without_thinking

KEY_VARIABLE = "JMARL_API_KEY"
OPENAI_HOST = "api.openai.com"
MOST_TOKENS = 8192  # that a reply is given before it counts as endless


@dataclasses.dataclass(frozen=True)
class Endpoint:
    """Call it with prompts for their answers. It holds no key: that is read for each call."""

    model: str
    url: str
    max_new_tokens: int = 256
    temperature: float = 0.0
    timeout_s: float = 120.0
    retries: int = 3
    concurrency: int = 8
    thinking: bool = False  # the chat template's `enable_thinking`, which vLLM and SGLang take
    whole: bool = False  # a reply that is cut off is asked for again with more room, or refused

    def __post_init__(self) -> None:
        try:
            parts = urlsplit(self.url)
        except ValueError:
            raise UsageError("An endpoint's URL is malformed.") from None
        require(
            "@" not in self.url and not parts.query,
            f"An endpoint's URL is saved with the run, so it takes no key. Set {KEY_VARIABLE}.",
        )
        require(
            parts.scheme in ("http", "https") and parts.hostname,
            f"An endpoint's URL looks like http://localhost:8000/v1, not {self.url!r}.",
        )

    def __call__(self, prompts: Sequence[str]) -> list[str]:
        official = urlsplit(self.url)[:2] == ("https", OPENAI_HOST)
        # OpenAI's own key and account names go to no other host.
        key = os.environ.get(KEY_VARIABLE) or (os.environ.get("OPENAI_API_KEY") if official else "")
        key = (key or "").strip()
        account = (
            {}
            if official
            else dict.fromkeys(("OpenAI-Organization", "OpenAI-Project"), openai.omit)
        )
        length = "max_completion_tokens" if official else "max_tokens"
        optional: dict[str, Any] = {"temperature": self.temperature}
        optional |= {} if official else {"chat_template_kwargs": {"enable_thinking": self.thinking}}
        client = openai.OpenAI(
            api_key=key or "none",
            base_url=self.url,
            timeout=self.timeout_s,
            max_retries=self.retries,
        )

        def choice(prompt: str, room: int) -> Any:
            sent = dict(optional)
            try:
                return client.chat.completions.create(
                    model=self.model,
                    messages=[{"role": "user", "content": prompt}],
                    extra_headers=account,  # type: ignore[arg-type]
                    extra_body=sent | {length: room},
                ).choices[0]
            except (openai.BadRequestError, openai.UnprocessableEntityError) as error:
                # Reasoning models refuse a temperature, and some servers any key they do not know.
                if not (refused := [name for name in sent if name in str(error)]):
                    raise
                optional.pop(refused[0], None)
                return choice(prompt, room)

        def ask(prompt: str, room: int = self.max_new_tokens) -> str:
            reply = choice(prompt, room)
            text, ending = reply.message.content, reply.finish_reason
            if ending == "length" and (self.whole or not without_thinking(text or "")):
                if room >= MOST_TOKENS:
                    raise ValueError(f"its reply was still cut off after {room:,} tokens")
                return ask(prompt, min(8 * room, MOST_TOKENS))
            if ending == "content_filter":
                raise ValueError("its reply was cut off by a content filter")
            if not isinstance(text, str) or (text.strip() and not without_thinking(text)):
                raise ValueError("its reply holds no text, thinking aside")
            return without_thinking(text)

        with client, ThreadPoolExecutor(self.concurrency) as pool:
            try:
                return list(pool.map(ask, prompts))
            except (
                openai.OpenAIError,
                ValueError,
                LookupError,
                TypeError,
                AttributeError,
            ) as error:
                cause = f"{error} {getattr(error, 'body', None) or ''}".strip()
        cause = cause.replace(key, "[key]") if key else cause
        raise UsageError(f"{self.model} at {self.url} failed: {cause[:300]}")
