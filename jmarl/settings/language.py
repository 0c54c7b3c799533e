"""Settings that the trainers of language models have in common."""

from typing import Annotated, Any, ClassVar, Literal

from jmarl.kernels.backend import on_cpu
from jmarl.kernels.products import has_quick_bfloat16
from jmarl.settings.schema import Fraction, NonNegative, Positive, Rate, Rule, Size, Steps, settings
from jmarl.settings.shared import Precision, Presets


def _all_are(kind: type, value: Any, depth: int) -> bool:
    if depth and isinstance(value, tuple | list):
        return bool(value) and all(_all_are(kind, each, depth - 1) for each in value)
    return type(value) is kind and value != ""


Models = Annotated[Any, Rule(lambda x: _all_are(str, x, 1), "a name, or a list with one per agent")]
Devices = Annotated[
    Any, Rule(lambda x: _all_are(int, x, 2), "a device number, or a list such as [0,1] or [[0,1]]")
]
Rank = Annotated[int, Rule(lambda x: 0 <= x <= 1024, "between 0 and 1024")]
GAME = {"model": "scratch", "lora_rank": 0, "precision": "float32", "lr": 1e-2, "temperature": 1.0}


@settings
class LanguageSettings:
    program: ClassVar[str] = "jmarl.llm.program:TextProgram"
    foreign_keys: ClassVar[dict[str, str]] = {"dataset": "a text task reads env.data"}
    presets: ClassVar[Presets] = {
        "text/game": GAME | {"max_new_tokens": 1, "prompts": 16, "microbatch_tokens": 256},
        "text/tldr": {"max_new_tokens": 96},
        "text/arxiv": {"max_new_tokens": 384},
        "text/str_build": {"max_new_tokens": 512, "prompts": 1},
        "text/house_build": {"prompts": 1},
    }

    default_steps: Steps = 100  # iterations, in a run that gives no `steps`
    prompts: Size = 4  # of the task's items, per iteration

    # A hub name, a folder, a .py file that defines `model`, or scratch[/WIDTHxLAYERS].
    model: Models = "HuggingFaceTB/SmolLM2-135M-Instruct"
    chat: bool = True  # use the checkpoint's chat template, if it has one
    thinking: bool = False  # the template's `enable_thinking`
    lora_rank: Rank = 16  # 0 trains every weight
    lora_alpha: Positive = 32.0
    # Of frozen weights and of products. auto: bfloat16, except where float32 is quicker.
    precision: Precision = "auto"

    max_new_tokens: Size = 256
    temperature: Positive = 0.7  # these three shape the log-probabilities too
    top_k: Size | None = None
    top_p: Rate | None = None

    lr: Positive | None = None  # None: 2e-4 for LoRA, and 5e-6 for every weight
    lr_decay: Fraction = 0.0  # the share of it that is gone, linearly, by the end of the run
    weight_decay: NonNegative = 0.0
    max_grad_norm: Positive = 1.0
    minibatches: Size = 1  # updates per iteration
    kl_weight: NonNegative = 0.0  # of the distance from the model that the run began with

    # One number for all agents, or a list with an entry for each. An entry that is itself a list
    # shards the model over those devices.
    devices: Devices = 0
    reference_devices: Devices | None = None  # None: the agent's
    remat: Literal["cheap", "all", "nothing"] = "cheap"  # cheap: recompute all but the products
    sample_batch: Size | None = None  # completions at once; None: 64 on a CPU, else 512
    microbatch_tokens: Size | None = None  # per gradient pass; None: 512 on a CPU, else 4,096

    @property
    def chosen_precision(self) -> str:
        if self.precision != "auto":
            return self.precision
        return "bfloat16" if has_quick_bfloat16() else "float32"

    @property
    def batch_limit(self) -> int:
        return self.sample_batch or (64 if on_cpu() else 512)

    @property
    def pass_tokens(self) -> int:
        return self.microbatch_tokens or (512 if on_cpu() else 4096)


@settings
class TreeSettings(LanguageSettings):
    """Reinforcement learning from a tree of joint actions."""

    group_size: Size = 8  # completions per agent at each node
    joint: Literal["aligned", "cross"] = "aligned"  # join equal indices, or every combination
    gamma: Fraction = 1.0  # per turn
    # What `kl_weight` subtracts from the reward. k3, CoMLRL's, is eᵈ − d − 1. Used as a reward, its
    # gradient is that of KL(π ‖ reference) − KL(reference ‖ π), which hardly pulls back.
    kl_penalty: Literal["log_ratio", "k3"] = "log_ratio"
    # For learning only, in this order; reported rewards are the task's.
    reward_scale: Positive = 1.0
    reward_shift: float = 0.0
    reward_min: float | None = None
    reward_max: float | None = None


@settings
class GroupSettings(TreeSettings):
    """A baseline from the other samples at the same node."""

    presets: ClassVar[Presets] = {  # four turns make a wide tree
        family: {"group_size": 2} for family in ("text/str_build", "text/house_build")
    }


@settings
class TextCriticSettings(TreeSettings):
    presets: ClassVar[Presets] = {"text/game": {"prompts": 128, "critic_lr": 5e-3}}

    prompts: Size = 8
    group_size: Size = 1
    critic: Literal["v", "q"] = "v"  # v reads the prompt; q also reads the completion
    critic_model: Models | None = None  # None: the agent's, or for a central critic the first's
    critic_devices: Devices | None = None  # likewise
    critic_lr: Positive | None = None  # None: `lr`
    value_weight: Positive = 0.6
