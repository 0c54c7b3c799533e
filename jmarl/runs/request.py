"""What was asked for, before a program has made a job of it."""

import dataclasses
from collections.abc import Callable
from typing import Any

from jmarl.kernels.backend import tracing_for
from jmarl.runs.job import RunSettings
from jmarl.runs.profiles import tuned_values
from jmarl.settings import from_values


@dataclasses.dataclass(frozen=True)
class Request:
    algo: str  # a name, or the path of a baseline file
    build: Callable[[Any, Any], Any]
    settings: Any  # the baseline's class
    given: dict[str, Any]  # values for it
    env_name: str
    env_options: dict[str, Any]
    env: Any  # a Python object, or None
    run: RunSettings
    others: dict[str, Any]  # the values of `Program.keys`
    platform: str
    stored: bool

    def settled(self, wide: bool = False) -> "Request":
        """With `profile=auto` decided."""
        if self.run.profile != "auto":
            return self
        run = dataclasses.replace(self.run, profile="wide" if wide else "narrow")
        return dataclasses.replace(self, run=run)

    def tuned(self, family: str | None, base: dict[str, Any] | None = None) -> dict[str, Any]:
        """A setting that a stored run lacks is newer than it, so keeps its former value."""
        if self.stored:
            return getattr(self.settings, "formerly", {})
        return tuned_values(self.settings, family, self.run.profile, base)

    def settings_for(self, family: str | None, base: dict[str, Any] | None = None) -> Any:
        """What was given, over the values that are tuned for this family of tasks."""
        cfg: Any = from_values(self.settings, self.tuned(family, base) | self.given, prefix="algo.")
        with tracing_for(self.platform):
            return dataclasses.replace(cfg, precision=cfg.chosen_precision)
