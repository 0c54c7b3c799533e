"""Settings of the agent that manages a memory."""

from typing import Literal

from jmarl.settings.language import Devices, LanguageSettings
from jmarl.settings.schema import Count, Depth, NonNegative, Positive, Size, Steps, settings


@settings
class MemorySettings(LanguageSettings):
    default_steps: Steps = 200
    temperature: Positive = 1.0
    kl_weight: NonNegative = 0.001  # a term of the loss; the reference is the warm start
    group_size: Size = 8  # rollouts of each stream
    groups: Literal["per_chunk", "pooled"] = "per_chunk"  # what a chunk's reward is compared with
    warm_steps: Count = 40  # the run's first iterations imitate well-formed calls
    warm_lr: Positive | None = None  # None: `lr`

    instructions: bool = True  # describe the tools in every prompt
    shown_latest: Depth = 5  # entries of each list in a prompt
    shown_related: Depth = 5  # more, which share rare words with the chunk
    prompt_tokens: Size = 6144  # fewer entries are shown to stay within this
    core_tokens: Size = 512  # a longer core is a failed call

    call_weight: NonNegative = 1.0  # the share of calls that succeed; the answers' weight is 1
    compression_weight: NonNegative = 0.05
    content_weight: NonNegative = 0.1  # the share of calls that the judge finds fitting

    # None: the agent's model, frozen. lookup: no model, but the best-matching sentence.
    reader_model: str | None = None
    reader_url: str | None = None  # makes `reader_model` the name of a model at this endpoint
    reader_devices: Devices | None = None
    retrieved: Size = 20  # entries of each list, for each question
    reader_characters: Size = 16_000  # the lowest-ranked entries beyond this are left out
    answer_tokens: Size | None = None  # None: 512 for Mem-alpha's sources, and otherwise 32
    judge_model: str | None = None  # None: simple rules
    judge_url: str | None = None
    judge_devices: Devices | None = None
