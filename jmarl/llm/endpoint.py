"""A model behind an OpenAI-compatible endpoint."""

import dataclasses
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import openai

from jmarl.errors import UsageError, require

KEY_VARIABLE = "JMARL_API_KEY"
OPENAI_HOST = "api.openai.com"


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
        length = {"max_completion_tokens" if official else "max_tokens": self.max_new_tokens}
        client = openai.OpenAI(
            api_key=key or "none",
            base_url=self.url,
            timeout=self.timeout_s,
            max_retries=self.retries,
        )

        def ask(prompt: str) -> str:
            reply = client.chat.completions.create(  # type: ignore[call-overload]
                model=self.model,
                messages=[{"role": "user", "content": prompt}],
                temperature=self.temperature,
                extra_headers=account,
                **length,
            )
            text = reply.choices[0].message.content
            if not isinstance(text, str):
                raise ValueError("its reply holds no text")
            return text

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
