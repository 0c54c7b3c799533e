"""A complete, checked description of a run."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from jmarl.envs import Env, env_options, make_env
from jmarl.errors import UsageError, require
from jmarl.loops.trainer import Trainer
from jmarl.runs.algorithms import is_file, load_baseline
from jmarl.settings import Count, NonNegative, OnlineSettings, Size, Steps, from_values, settings
from jmarl.settings.schema import MAX_INT

CUSTOM_PREFIX = "custom/"  # names an environment that was passed as an object


@settings
class RunSettings:
    seed: Count = 0  # the first seed
    seeds: Size = 1  # how many, counting up from it
    steps: Steps | None = None  # environment steps per seed; None: the algorithm's default
    eval_episodes: Size = 512  # in the final evaluation
    evaluations: Count = 10  # of 128 episodes each, spread over the run
    log_points: Size = 100  # rows per seed in metrics.jsonl, at most
    checkpoint_s: NonNegative = 300.0  # seconds between checkpoints


@dataclasses.dataclass(frozen=True)
class Job:
    algo: str  # a name, or the path of a baseline file
    build: Callable[[Any, Env], Trainer]
    settings: Any
    env_name: str
    env_options: dict[str, Any]
    env: Env
    run: RunSettings

    @cached_property
    def trainer(self) -> Trainer:
        return self.build(self.settings, self.env)

    @property
    def seeds(self) -> list[int]:
        return list(range(self.run.seed, self.run.seed + self.run.seeds))

    @property
    def steps(self) -> int:
        return self.run.steps or self.settings.default_steps

    @property
    def iterations(self) -> int:
        return math.ceil(self.steps / self.trainer.steps_per_iteration)

    def as_config(self) -> dict[str, Any]:
        """Plain values from which `make_job` builds this job again."""
        return {
            "algo": {"name": self.algo, **dataclasses.asdict(self.settings)},
            "env": {"name": self.env_name, **self.env_options},
            **dataclasses.asdict(self.run),
            "steps": self.steps,
        }


def make_job(config: Mapping[str, Any], env: Env | None = None, code: Path | None = None) -> Job:
    """Check `config`, shaped like `Job.as_config()` with any values left out, and fill it in.

    `env` stands in for an environment without a name, and `code` for a baseline file's path.
    """
    values = dict(config)
    algo_values, env_values = dict(values.pop("algo", {})), dict(values.pop("env", {}))
    for stray in values.keys() & {field.name for field in dataclasses.fields(OnlineSettings)}:
        raise UsageError(f"Unknown setting {stray!r}. Did you mean 'algo.{stray}'?")
    run = from_values(RunSettings, values)
    require(algo_values.get("name"), "Name an algorithm, as in algo=qmix. See `jmarl list`.")
    require(env_values.get("name"), "Name an environment, as in env=mpe/spread. See `jmarl list`.")
    algo, env_name = str(algo_values.pop("name")), str(env_values.pop("name"))

    baseline = load_baseline(algo, code)
    tuned: dict[str, Any] = {}
    for kind, preset in baseline.Settings.presets.items():
        tuned |= preset if kind in env_name.lower() else {}
    algo_settings = from_values(baseline.Settings, tuned | algo_values, prefix="algo.")

    if env is None:
        require(
            not env_name.startswith(CUSTOM_PREFIX),
            f"{env_name} was given as a Python object: pass it again, as `env=`, from Python.",
        )
        env_values = env_options(env_name, **env_values)
        env = make_env(env_name, **env_values)
    algo = str(Path(algo).resolve()) if is_file(algo) else algo
    job = Job(algo, baseline.build, algo_settings, env_name, env_values, env, run)
    per_iteration = getattr(algo_settings, "updates", 1)
    require(
        job.iterations * per_iteration <= MAX_INT,
        f"steps={job.steps} needs more than {MAX_INT} updates. Lower it, or raise algo.num_envs.",
    )
    return job
