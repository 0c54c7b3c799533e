"""Settings of the algorithms that learn from a dataset."""

from typing import ClassVar, Literal

from jmarl.settings.schema import Fraction, NonNegative, Positive, Rate, Size, Steps, settings
from jmarl.settings.shared import ActionCriticSettings, Presets, TargetSettings, TD3Settings


@settings
class OfflineSettings(TargetSettings):
    presets: ClassVar[Presets] = {"mpe": {"gamma": 0.85}}
    # Whether the algorithm only imitates. Any other could copy its target from hindsight returns.
    supervised: ClassVar[bool] = False

    batch_size: Size = 32  # episodes per update, on average; pieces where they are cut
    sequence_length: Size | None = None  # cut episodes into pieces of so many steps
    previous_action: bool = False  # as an input of the agents
    reward_scale: Positive | None = None  # None: one over each task's standard deviation
    held_out: Fraction | None = None  # of the episodes; None: 0.05 without an environment, else 0
    device_gib: Positive | None = None  # more data is streamed; None: a quarter of the device
    default_steps: Steps = 10_000
    gamma: Fraction = 0.99
    tau: Rate = 0.02

    @property
    def needs_history(self) -> bool:
        return self.previous_action or self.torso == "starformer"


@settings
class CQLSettings(OfflineSettings):
    penalty: Literal["individual", "global_simplified", "global_raw"] = "individual"
    cql_weight: NonNegative = 1.0
    cql_samples: Size = 32  # random joint actions, for global_raw
    td_lambda: Fraction = 0.6  # 0: one-step targets
    double_q: bool = True


@settings
class TD3BCSettings(OfflineSettings, ActionCriticSettings, TD3Settings):
    value_weight: NonNegative = 2.5  # of the critic's value, in units of its mean magnitude
    tau: Rate = 0.05
