"""A run that learns in an environment."""

import dataclasses
from collections.abc import Collection
from typing import Any

from jmarl.envs import EnvSpec, env_options, make_env
from jmarl.envs.history import History
from jmarl.envs.registry import as_env
from jmarl.errors import require
from jmarl.runs.fingerprint import marks_of
from jmarl.runs.job import Job
from jmarl.runs.profiles import suits_wide
from jmarl.runs.request import Request
from jmarl.runs.scores import Figures, episode_figures


@dataclasses.dataclass(frozen=True)
class OnlineJob(Job):
    @property
    def spec(self) -> EnvSpec:
        """Of the game that the agents play, which a baseline may have wrapped around `env`."""
        played = self.trainer.env
        return (played.env if isinstance(played, History) else played).spec

    @property
    def facts(self) -> EnvSpec:
        return self.spec

    @property
    def family(self) -> str | None:
        return self.env.spec.family

    @property
    def base_values(self) -> dict[str, Any]:
        return _base_values(type(self.settings), self.env.spec)

    @property
    def played_env(self) -> dict[str, Any]:
        """The name and options of the environment in which it is scored."""
        return self.as_config()["env"]

    @property
    def merits(self) -> tuple[str, ...]:
        if not self.spec.cooperative:  # a team's return depends on its opponents of the moment
            return ()
        return ("win_rate", "return") if self.spec.has_wins else ("return",)

    def training_figures(self, sums: Any, failed: Collection[int]) -> Figures:
        return episode_figures(self.spec, sums, failed)

    def score_figures(self, sums: Any, failed: Collection[int]) -> Figures:
        return episode_figures(self.spec, sums, failed)

    def require_intended(self) -> None:
        require(not self.env.doubts, " ".join(self.env.doubts))
        require(
            not self.settings.previous_action or isinstance(self.trainer.env, History),
            "algo.previous_action would have no effect. It needs `with_history` in `build`.",
        )

    def require_trainable(self) -> None:
        warmup = getattr(self.settings, "warmup_steps", 0)
        played = (self.iterations - self.origin) * self.trainer.steps_per_iteration
        require(
            played >= warmup,
            f"steps={self.steps} ends before the first update, at algo.warmup_steps={warmup}"
            + " after replay starts again" * bool(self.origin)
            + ".",
        )


def _base_values(settings: Any, spec: EnvSpec) -> dict[str, Any]:
    if (spec.family or "").partition("/")[0] in settings.tuned_on:
        return {}
    return settings.for_any_task(spec.max_steps, max((spec.grid_shape or (0,))[:2]))


def make_online_job(request: Request) -> OnlineJob:
    name, options = request.env_name, request.env_options
    require(name, "Name an environment, as in env=mpe/spread. See `jmarl list`.")
    require(
        not name.startswith("text/"),
        f"{name} is a text task, for language models such as those of algo=magrpo.",
    )
    if request.env is None:
        options = env_options(name, **options)
    env = make_env(name, **options) if request.env is None else as_env(request.env)
    length = request.run.steps or request.given.get("default_steps")
    request = request.settled(
        request.platform != "cpu" and suits_wide(request.settings, env, request.given, length)
    )
    cfg = request.settings_for(env.spec.family, _base_values(request.settings, env.spec))
    marks = marks_of(name, env)
    return OnlineJob(request.algo, request.build, cfg, name, options, env, request.run, **marks)
