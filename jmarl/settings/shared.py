"""Settings that several algorithms have in common. A baseline adds its own and retunes these."""

from typing import Any, ClassVar, Literal, NamedTuple

from jmarl.kernels.products import resolved
from jmarl.settings.schema import (
    Count,
    Depth,
    Fraction,
    NonNegative,
    Period,
    Positive,
    Rate,
    Size,
    Steps,
    settings,
)

Presets = dict[str, dict[str, Any]]
Torso = Literal["mlp", "gru", "mingru", "starformer"]
Precision = Literal["auto", "float32", "tf32", "bfloat16"]
Activation = Literal["relu", "tanh"]


class Needs(NamedTuple):
    """What a torso asks of the loop around it."""

    history: bool = False  # its observations end with the previous action and a reward signal
    window: bool = False  # its memory is its last `window` inputs, which replay need not store


TORSO_NEEDS = {"starformer": Needs(history=True, window=True)}


@settings
class StARformerSettings:
    """For `torso=starformer`, which has `layers` layers in each of its two transformers."""

    window: Size = 8  # steps that one output reads, its own included
    sequence_width: Size = 32
    step_width: Size = 16
    attention_heads: Size = 2
    state_tokens: Size = 6  # at most; an observation is cut into so many groups or patches
    conditioning: Literal["reward", "return_to_go", "none"] = "reward"  # of the previous step
    target_return: float | None = None  # where return_to_go starts, in unscaled reward


@settings
class NetworkSettings(StARformerSettings):
    torso: Torso = "mlp"
    hidden_size: Size = 64
    layers: Depth = 2  # dense layers; a GRU comes after them
    head_layers: Depth = 0  # dense layers after a GRU
    activation: Activation = "relu"
    layer_norm: bool = False  # after every dense layer
    # auto: a CNN for grid observations, and entities for several tasks at once
    encoder: Literal["auto", "dense", "cnn", "strided_cnn", "entity"] = "auto"
    share_parameters: bool = True  # one network for all agents, or one each
    agent_id: bool = True  # tell a shared network which agent it is acting for
    # Of matrix products' inputs. auto: float32 on a CPU, tf32 on a GPU and bfloat16 on a TPU.
    precision: Precision = "auto"

    @property
    def chosen_precision(self) -> str:
        return resolved(self.precision)

    @property
    def needs(self) -> Needs:
        return TORSO_NEEDS.get(self.torso, Needs())


@settings
class LearnerSettings(NetworkSettings):
    # Values tuned for the tasks of an `EnvSpec.family`; "mpe" covers "mpe/tag" and its like. A
    # subclass's go on top of its parents', and a default that you edit on top of all.
    presets: ClassVar[Presets] = {}

    previous_action: bool = False  # as an input of the agents
    default_steps: Steps = 2_000_000  # the length of a run that gives no `steps`
    gamma: Fraction = 0.9
    optimizer: Literal["adam", "radam", "rmsprop"] = "adam"
    lr: Positive = 3e-3
    lr_decay: Fraction = 1.0  # the share of `lr` that is gone, linearly, by the end of the run
    adam_eps: Positive = 1e-5
    max_grad_norm: Positive = 10.0

    @property
    def needs_history(self) -> bool:
        return self.previous_action or self.needs.history


@settings
class TargetSettings(LearnerSettings):
    tau: Rate = 0.1  # how far targets move to the online parameters; 1 is a hard copy
    target_period: Period = 1  # updates between those moves


@settings
class OnlineSettings(LearnerSettings):
    program: ClassVar[str] = "jmarl.online.program:OnlineProgram"
    # Keys that other kinds of run take, with what to say about them.
    foreign_keys: ClassVar[dict[str, str]] = dict.fromkeys(
        ("dataset", "unseen"), "it learns online, and bc from data"
    )
    tuned_on: ClassVar[tuple[str, ...]] = ("mpe", "smax", "toy")  # others get `for_any_task`
    untuned: ClassVar[dict[str, Any]] = {"td_lambda": 0.8}  # a subclass's go on top
    # For a stored run that is older than a setting, where its default would change that run.
    formerly: ClassVar[dict[str, Any]] = {"shaping_decay": 0.0}
    # What `profile=wide` puts on top of `presets`, keyed as they are. "" is for every task.
    wide: ClassVar[Presets] = {}

    num_envs: Size = 32  # per seed
    rollout_steps: Size | None = None  # per iteration; None: one episode, at most 50 steps
    reward_scale: Positive = 1.0  # for learning only; reported returns are unscaled
    shaping_decay: NonNegative = 0.5  # the share of the run over which `Outcome.shaping` fades
    bootstrap_timeouts: bool = True  # false treats a time limit as the end of the game
    normalise: bool = False  # observations, states and rewards, by running statistics

    @classmethod
    def for_any_task(cls, episode_steps: int, grid_side: int) -> dict[str, Any]:
        """Safe values for a task that the defaults were not tuned on. `presets` go on top."""
        # A reward at an episode's end keeps 70% of its worth. Beyond 0.997, values learn poorly.
        gamma = round(min(1 - 1 / (3 * episode_steps), 0.997), 4)
        values: dict[str, Any] = {"normalise": True, "gamma": gamma}
        for own in reversed(cls.__mro__):
            values |= vars(own).get("untuned", {})
        values = {name: value for name, value in values.items() if hasattr(cls, name)}
        return values | ({"encoder": "strided_cnn"} if grid_side > 16 else {})


@settings
class OffPolicySettings(OnlineSettings, TargetSettings):
    replay: Literal["uniform", "prioritised"] = "uniform"
    replay_steps: Size = 100_000  # capacity per seed, in environment steps
    sequence_length: Size | None = None  # steps per item; 1: transitions; None: a whole rollout
    batch_size: Size = 8  # items per update
    updates: Size = 16  # per iteration, that is per num_envs × rollout_steps steps
    warmup_steps: Count = 5_000  # collected before the first update
    priority_alpha: Fraction = 0.6
    priority_beta: Fraction = 0.4  # rises to 1 over the run


@settings
class OnPolicySettings(OnlineSettings):
    untuned: ClassVar[dict[str, Any]] = {"epochs": 4, "gae_lambda": 0.99}

    replay: str | None = None  # must stay unset: these algorithms learn from fresh steps only
    epochs: Size = 2  # passes over each rollout
    minibatches: Size = 4  # updates per pass


@settings
class EpsilonSettings:
    """The chance that an agent acts at random while training."""

    epsilon_start: Fraction = 1.0
    epsilon_end: Fraction = 0.01
    epsilon_decay: NonNegative = 0.5  # the share of the run over which ε falls


@settings
class ValueSettings(EpsilonSettings):
    """What every kind of Q-learning has."""

    td_lambda: Fraction = 0.5  # 0: one-step targets
    dueling: bool = False  # Q as a value plus advantages
    huber_delta: Positive | None = None  # None: squared error


WIDE_REPLAY = {"num_envs": 512, "batch_size": 64, "updates": 16, "replay_steps": 200_000}
# A convention for messages forms only if replay is fresh and partners are seldom random.
TALKING = {
    "gamma": 0.9,
    "td_lambda": 0.8,
    "epsilon_decay": 0.1,
    "replay_steps": 20_000,
    "lr": 2e-3,
    "dueling": True,
}


@settings
class QSettings(OffPolicySettings, ValueSettings):
    presets: ClassVar[Presets] = {
        "mpe/reference": TALKING | {"default_steps": 8_000_000, "layers": 2},
        "mpe/speaker_listener": TALKING | {"default_steps": 2_000_000, "share_parameters": False},
        "smax": {
            "default_steps": 3_000_000,
            "layers": 2,
            "rollout_steps": 16,
            "batch_size": 16,
            "updates": 4,
            "gamma": 0.97,
            "reward_scale": 10.0,
            "lr": 2e-3,
            "epsilon_decay": 0.2,
        },
    }

    wide: ClassVar[Presets] = {
        "": WIDE_REPLAY | {"default_steps": 8_000_000},
        "mpe/spread": {
            **{"replay_steps": 60_000, "batch_size": 48, "updates": 20, "layers": 4},
            **{"gamma": 0.8, "td_lambda": 0.3, "tau": 0.5, "lr": 8e-3},
        },
        "mpe/reference": {"default_steps": 16_000_000, "replay_steps": 50_000},
        "mpe/speaker_listener": {"replay_steps": 50_000},
        "smax": {"default_steps": 10_000_000, "batch_size": 128, "updates": 8},
    }

    double_q: bool = True
    default_steps: Steps = 4_000_000
    layers: Depth = 3
    gamma: Fraction = 0.85
    lr: Positive = 4e-3


@settings
class MixerSettings:
    """QMIX's mixing network."""

    mixer_size: Size = 16  # width of the mixing layer
    hyper_size: Size = 32  # width of the networks that produce its weights
    mixer_gain: Positive = 0.03  # scale of their initial parameters
    mixer_skip: bool = True  # add the utilities' sum to the mix; false is the paper's mixer
    mixer_activation: Literal["elu", "tanh"] = "elu"  # tanh bounds what the mix can add


@settings
class CriticSettings(NetworkSettings):
    """For critics that see the global state."""

    critic_size: Size = 64
    # None: the agents' torso, or a GRU beside StARformer
    critic_torso: Literal["mlp", "gru", "mingru"] | None = None

    @property
    def central_torso(self) -> str:
        return self.critic_torso or ("gru" if self.needs.history else self.torso)


@settings
class ActionCriticSettings(TargetSettings, CriticSettings):
    """For an actor that learns through a critic of its actions."""

    critic_layers: Depth = 2  # per head, after the layer that joins state and actions
    # Add a term that is linear in the actions. Its gradient compares discrete ones exactly.
    critic_utilities: bool = False
    actor_lr: Positive = 3e-3  # `lr` is the critic's
    td_lambda: Fraction = 0.4  # 0: one-step targets


@settings
class ActorCriticSettings(OffPolicySettings, ActionCriticSettings):
    presets: ClassVar[Presets] = {
        "mpe/reference": {"gamma": 0.9, "default_steps": 2_000_000},
        "mpe/speaker_listener": {"gamma": 0.9},
        "mpe/tag": {"share_parameters": False},
        "smax": {"rollout_steps": 16, "gamma": 0.97, "reward_scale": 10.0},
    }

    wide: ClassVar[Presets] = {"": WIDE_REPLAY | {"default_steps": 6_000_000}}
    # Without these, an actor settles on one action before its critic can tell them apart.
    untuned: ClassVar[dict[str, Any]] = {
        **{"critic_utilities": True, "layer_norm": True, "reward_scale": 3.0},
        **{"saturation_penalty": 0.1, "entropy_share": 0.6},
    }

    default_steps: Steps = 1_000_000
    gamma: Fraction = 0.85


@settings
class TD3Settings:
    policy_delay: Size = 2  # critic updates per actor update
    target_noise: NonNegative = 0.2  # for continuous actions
    target_noise_clip: NonNegative = 0.5


@settings
class DDPGSettings(ActorCriticSettings, EpsilonSettings):
    action_noise: NonNegative = 0.3  # its standard deviation, for continuous actions in [-1, 1]
    saturation_penalty: NonNegative = 0.01  # on the actor's squared outputs


GRID_WORLD = {
    "num_envs": 64,
    "epochs": 2,
    "gamma": 0.99,
    "gae_lambda": 0.95,
    "entropy_weight": 0.02,
}


@settings
class PPOSettings(OnPolicySettings):
    presets: ClassVar[Presets] = {
        "smax": {
            "default_steps": 10_000_000,
            "num_envs": 256,
            "rollout_steps": 16,
            "gamma": 0.99,
            "gae_lambda": 0.9,
            "lr": 5e-3,
            "entropy_weight": 0.02,
        },
        "lbf": GRID_WORLD
        | {"default_steps": 10_000_000, "rollout_steps": 25, "gamma": 0.9, "gae_lambda": 0.9},
        # Without memory, a greedy player that sees no food walks in circles.
        "lbf/near_sighted": {
            "torso": "gru",
            "previous_action": True,
            "rollout_steps": 16,
            "entropy_weight": 0.01,
        },
        "rware": GRID_WORLD | {"default_steps": 20_000_000, "entropy_weight": 0.01},
        "overcooked": GRID_WORLD
        | {"default_steps": 5_000_000, "encoder": "dense", "lr": 1e-3, "entropy_weight": 0.06},
    }

    wide: ClassVar[Presets] = {
        "": {"default_steps": 16_000_000, "num_envs": 512},
        "smax": {"default_steps": 10_000_000, "num_envs": 1024},
    }

    default_steps: Steps = 4_000_000
    gae_lambda: Fraction = 0.8
    clip: Positive = 0.2  # how far the probability ratio may move from 1
    value_weight: NonNegative = 0.5
    entropy_weight: NonNegative = 0.01
    normalise_values: bool = True
    max_grad_norm: Positive = 0.5
