"""A complete, checked description of a run."""

import dataclasses
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

from jmarl.errors import require
from jmarl.host.imports import is_file
from jmarl.host.user_code import Code, checksum
from jmarl.runs.config_keys import NAME_OPTION
from jmarl.runs.scores import Figures
from jmarl.settings import Count, NonNegative, Size, Steps, settings
from jmarl.settings.schema import MAX_INT, Rule

CUSTOM_PREFIX = "custom/"  # names an environment that was passed as an object


def joined_env(name: str | None, options: Mapping[str, Any]) -> dict[str, Any]:
    """The `env` part of a configuration, where an option called `name` must step aside."""
    return ({"name": name} if name else {}) | {
        NAME_OPTION if k == "name" else k: v for k, v in options.items()
    }


def split_env(values: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    options = {"name" if k == NAME_OPTION else k: v for k, v in values.items() if k != "name"}
    return str(values.get("name") or ""), options


def _listed(names: Any) -> tuple[Any, ...]:
    return tuple(names) if isinstance(names, list | tuple) else (names,)


LoggerNames = Annotated[
    Any,
    Rule(
        lambda x: all(n in ("tensorboard", "wandb") for n in _listed(x)),
        "tensorboard, wandb or a list of them",
    ),
]


@settings
class RunSettings:
    seed: Count = 0  # the first seed
    seeds: Size = 1  # how many, counting up from it
    steps: Steps | None = None  # per seed, of `Job.step_name`; None: the algorithm's default
    init: str | None = None  # a run whose weights this one starts from
    eval_episodes: Count = 512  # in the final evaluation; 0: there is none
    evaluations: Count = 10  # of 128 episodes each, spread over the run
    log_points: Size = 100  # rows per seed in metrics.jsonl, at most
    checkpoint_s: NonNegative = 300.0  # seconds between checkpoints
    devices_per_seed: Size = 1  # more divide its environments and batches among them
    profile: Literal["auto", "narrow", "wide"] = "auto"  # see `runs.profiles`
    loggers: LoggerNames = ()  # beside metrics.jsonl

    @property
    def logger_names(self) -> tuple[str, ...]:
        return _listed(self.loggers)


class Lengthening(NamedTuple):
    iteration: int  # at which a run was given more steps
    steps: int  # its length until then
    finished: bool  # so that only a final checkpoint was left


@dataclasses.dataclass(frozen=True)
class Job(ABC):
    records: ClassVar[tuple[str, ...]] = ()  # the files that it writes beside every run's
    step_name: ClassVar[str] = "environment steps"
    scores_its_start: ClassVar[bool] = False  # evaluate before the first iteration too
    vectorises: ClassVar[bool] = True  # a sweep may vmap its settings

    algo: str  # a name, or the path of a baseline file
    build: Callable[[Any, Any], Any]
    settings: Any
    env_name: str
    env_options: dict[str, Any]
    env: Any  # the environment or task, if it is at hand
    run: RunSettings
    # In a sweep, the settings of each point. All of a point's seeds come before the next point's.
    points: tuple[Any, ...] = dataclasses.field(default=(), kw_only=True)
    # The user's files and modules, by the name under which they were asked for.
    code: dict[str, Code] = dataclasses.field(default_factory=dict, kw_only=True)
    tuned: dict[str, Any] = dataclasses.field(default_factory=dict, kw_only=True)  # that it took
    # What tells its environment from others: see `runs.fingerprint`, and `unstated_defaults`.
    env_object: dict[str, str] = dataclasses.field(default_factory=dict, kw_only=True)
    env_defaults: dict[str, Any] = dataclasses.field(default_factory=dict, kw_only=True)
    init_checksum: str | None = dataclasses.field(default=None, kw_only=True)  # of `run.init`
    lengthenings: tuple[Lengthening, ...] = dataclasses.field(default=(), kw_only=True)

    @cached_property
    def trainer(self) -> Any:
        return self.trainer_for(self.settings)

    def trainer_for(self, cfg: Any) -> Any:
        """With other values, or tracers, for the settings' leaves."""
        return self.build(cfg, self.env)

    @property
    @abstractmethod
    def facts(self) -> Any:
        """What the task says of itself, such as an `EnvSpec`. It has a `family` and a `version`."""

    @property
    def family(self) -> str | None:
        return self.facts.family

    @property
    def base_values(self) -> dict[str, Any]:
        """For settings, from the task's own facts. A family's tuned values go on top."""
        return {}

    @property
    def versions(self) -> dict[str, Any]:
        """Of what the run depends on and does not store."""
        return {"env": self.facts.version}

    @property
    def identity(self) -> dict[str, Any]:
        """What `runs.identity` needs beside the settings and versions."""
        env = self.as_config()["env"].get("name", "")
        key = env if is_file(env) else env.partition("/")[2].partition(":")[0]
        return {
            "code": checksum(*(code for name, code in self.code.items() if name != key)),
            "env_code": checksum(self.code[key]) if key in self.code else None,
            "env_object": self.env_object,
            "defaults": self.env_defaults,
            "init": self.init_checksum,
            "lengthenings": [each._asdict() for each in self.lengthenings],
        }

    @property
    def seeds(self) -> list[int]:
        """One for each replica of the compiled program."""
        return list(range(self.run.seed, self.run.seed + self.run.seeds)) * len(self.points or [0])

    @property
    def replicas(self) -> list[str]:
        """Their names."""
        if not self.points:
            return [str(seed) for seed in self.seeds]
        return [f"{seed} at point {i // self.run.seeds}" for i, seed in enumerate(self.seeds)]

    @property
    def title(self) -> str:
        return f"{Path(self.algo).stem} on {self.env_name}"

    @property
    def steps(self) -> int:
        return self.run.steps or self.settings.default_steps

    @property
    def iterations(self) -> int:
        return math.ceil(self.steps / self.trainer.steps_per_iteration)

    @property
    def origin(self) -> int:
        """The iteration at which the run last went on from a final checkpoint, or 0."""
        return max((each.iteration for each in self.lengthenings if each.finished), default=0)

    def require_countable(self) -> None:
        require(
            self.iterations * getattr(self.settings, "updates", 1) <= MAX_INT,
            f"steps={self.steps} needs more than {MAX_INT} updates. Lower it.",
        )

    def require_intended(self) -> None:  # noqa: B027
        """Refuse what a new run is unlikely to mean."""

    def require_trainable(self) -> None:  # noqa: B027
        """Refuse a run that could learn nothing."""

    def index_of(self, seed: int) -> int:
        first, last = self.seeds[0], self.seeds[-1]
        require(first <= seed <= last, f"This run has seeds {first} to {last}, not {seed}.")
        return seed - first

    @abstractmethod
    def training_figures(self, sums: Any, failed: Collection[int]) -> Figures:
        """From the sums of iterations. Seeds whose index is in `failed` get None."""

    @abstractmethod
    def score_figures(self, sums: Any, failed: Collection[int]) -> Figures:
        """From the sums of an evaluation."""

    @property
    def merits(self) -> tuple[str, ...]:
        """The scores that choose the best checkpoint, a later one breaking ties. None may."""
        return ()

    def draw_records(self, folder: Any) -> None:  # noqa: B027
        """Pictures of its own, in a `RunFolder` whose run has ended."""

    def as_config(self) -> dict[str, Any]:
        """Plain values from which `make_job` builds this job again."""
        return {
            "algo": {"name": self.algo, **dataclasses.asdict(self.settings)},
            "env": joined_env(self.env_name, self.env_options),
            **dataclasses.asdict(self.run),
            "steps": self.steps,
        }
