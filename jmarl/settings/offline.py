"""Settings of the algorithms that learn from a dataset."""

from typing import ClassVar, Literal

from jmarl.settings.schema import Fraction, NonNegative, Positive, Rate, Size, Steps, settings
from jmarl.settings.shared import ActionCriticSettings, Presets, TargetSettings, TD3Settings

# Steering by positions needs more depth and more updates than choosing a target does.
MPE = {"default_steps": 16_000, "batch_size": 8, "layers": 3, "hidden_size": 128, "gamma": 0.85}


@settings
class OfflineSettings(TargetSettings):
    program: ClassVar[str] = "jmarl.offline.program:OfflineProgram"
    foreign_keys: ClassVar[dict[str, str]] = {}
    presets: ClassVar[Presets] = {"mpe": MPE, "smax": {"default_steps": 4_000}}
    # Whether the algorithm only imitates. Any other could copy its target from hindsight returns.
    supervised: ClassVar[bool] = False
    used_on_host: ClassVar[tuple[str, ...]] = ("reward_scale", "held_out", "device_gib")

    batch_size: Size = 32  # episodes per update, on average; pieces where they are cut
    sequence_length: Size | None = None  # cut episodes into pieces of so many steps
    reward_scale: Positive | None = None  # None: one over each task's standard deviation
    held_out: Fraction | None = None  # of the episodes; None: 0.05 without an environment, else 0
    device_gib: Positive | None = None  # more data is streamed; None: a quarter of the device
    default_steps: Steps = 10_000
    gamma: Fraction = 0.99
    tau: Rate = 0.02


@settings
class CQLSettings(OfflineSettings):
    penalty: Literal["individual", "global_simplified", "global_raw"] = "individual"
    cql_weight: NonNegative = 1.0
    cql_samples: Size = 32  # random joint actions, for global_raw
    td_lambda: Fraction = 0.6  # 0: one-step targets
    double_q: bool = True


@settings
class TD3BCSettings(OfflineSettings, ActionCriticSettings, TD3Settings):
    # In MPE an action changes the value by only a small part of its magnitude.
    presets: ClassVar[Presets] = {"mpe": {"value_weight": 15.0}}

    value_weight: NonNegative = 2.5  # of the critic's value, in units of its mean magnitude
    tau: Rate = 0.05
