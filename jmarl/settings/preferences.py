"""Settings of the trainers that learn from pairs of joint responses."""

from typing import Annotated, ClassVar, Literal

from jmarl.settings.language import Devices, LanguageSettings, Models
from jmarl.settings.schema import Count, Fraction, Positive, Rate, Rule, Size, settings
from jmarl.settings.shared import Presets

Candidates = Annotated[int, Rule(lambda x: 2 <= x <= 1024, "between 2 and 1024")]
Selection = Literal["comparator_reward", "reward_gap", "random", "all"]  # the first, then by gap
Lag = Annotated[int, Rule(lambda x: 1 <= x <= 64, "between 1 and 64")]


@settings
class PairSettings(LanguageSettings):
    """A round collects pairs and then trains on them. An offline run is one round."""

    presets: ClassVar[Presets] = {
        "text/game": {"candidates": 256, "pairs": 128, "pair_selection": "random"}
    }

    pair_prompts: Size = 64  # items per round, at most
    candidates: Candidates = 16  # joint responses per item
    pairs: Size = 8  # kept per item, at most; ties never count
    pair_selection: Literal["reward_gap", "random", "all"] = "reward_gap"
    pairs_file: str | None = None  # your own pairs, in place of generated ones


@settings
class OnlinePairSettings(PairSettings):
    """The policy's responses meet a comparator's, index by index."""

    presets: ClassVar[Presets] = {"text/game": {"candidates": 128}}

    round_steps: Size = 10  # iterations per round
    pair_prompts: Size = 20
    candidates: Candidates = 8  # from each side
    pairs: Size = 4
    pair_selection: Selection = "comparator_reward"  # type: ignore[assignment]
    replay: Literal["current", "nearest_k", "all_history", "lambda_decay"] = "current"
    replay_rounds: Size = 3  # the k of nearest_k
    replay_decay: Rate = 0.8  # a round's weight is this to the power of its age

    comparator: Literal["current", "current_copy", "history", "model", "api"] = "current"
    comparator_lag: Lag = 1  # history: the policy at the start of so many rounds ago
    comparator_model: Models | None = None  # for model and api
    comparator_url: str | None = None  # for api
    comparator_devices: Devices | None = None  # None: the agent's
    centralized: bool = False  # one comparator reads all prompts and answers for every agent
    coordinator: Count = 0  # the agent whose comparator does that


@settings
class DPOSettings(PairSettings):
    presets: ClassVar[Presets] = {"text/game": {"batch_size": 128, "beta": 0.5}}

    batch_size: Size = 16  # pairs per iteration
    beta: Positive = 0.1
    use_reference: bool = True  # measure margins from the first model's; false is CoMLRL's loss


@settings
class RewardModelSettings(PairSettings):
    presets: ClassVar[Presets] = {
        "text/game": {"reward_lr": 3e-3, "reward_epochs": 4, "reward_batch": 16}
    }

    reward_model: Models | None = None  # None: the first agent's
    reward_devices: Devices | None = None  # likewise
    reward_lr: Positive | None = None  # None: `lr`
    reward_epochs: Size = 2
    reward_batch: Size = 8  # pairs per update
    reward_frozen: bool = False  # train only its head
    reward_held_out: Fraction = 0.1  # of the prompts, for `reward_model/accuracy`
