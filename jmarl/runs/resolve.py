"""From a configuration with values left out to a checked job."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax

from jmarl.envs import Env, env_options, make_env
from jmarl.errors import UsageError, require
from jmarl.imports import is_file, llm_extra
from jmarl.kernels.backend import known_platform, tracing_for
from jmarl.runs.algorithms import load_baseline
from jmarl.runs.devices import split_cpu
from jmarl.runs.job import CUSTOM_PREFIX, Job, RunSettings
from jmarl.runs.profiles import suits_wide, tuned_values
from jmarl.settings import OfflineSettings, OnlineSettings, from_values
from jmarl.settings.language import LanguageSettings
from jmarl.settings.schema import MAX_INT

OFFLINE_KEYS = ("dataset", "unseen", "contents")


def make_job(config: Mapping[str, Any], env: Any = None, code: Path | None = None) -> Job:
    """Check `config`, shaped like `Job.as_config()` with any values left out, and fill it in.

    `env` stands in for an environment without a name, and `code` for a baseline file's path.
    """
    values = dict(config)
    algo_values, env_values = dict(values.pop("algo", {})), dict(values.pop("env", {}))
    offline_values = {key: values.pop(key) for key in OFFLINE_KEYS if key in values}
    for stray in values.keys() & {field.name for field in dataclasses.fields(OnlineSettings)}:
        raise UsageError(f"Unknown setting {stray!r}. Did you mean 'algo.{stray}'?")
    run = from_values(RunSettings, values, others=OFFLINE_KEYS)
    require(algo_values.get("name"), "Name an algorithm, as in algo=qmix. See `jmarl list`.")
    algo, env_name = str(algo_values.pop("name")), str(env_values.get("name") or "")
    if is_file(env_name):
        env_name = env_values["name"] = str(Path(env_name).resolve())
    with llm_extra():
        baseline = load_baseline(algo, code)
    algo = str(Path(algo).resolve()) if is_file(algo) else algo
    require(
        env or not env_name.startswith(CUSTOM_PREFIX),
        f"{env_name} was given as a Python object: pass it again, as `env=`, from Python.",
    )

    if not known_platform():
        split_cpu(run.seeds, run.devices_per_seed)  # too late once JAX has started
    platform = known_platform() or jax.default_backend()

    def settings_for(task: str) -> Any:
        tuned = tuned_values(baseline.Settings, task, run.profile)
        s = from_values(baseline.Settings, tuned | algo_values, prefix="algo.")
        with tracing_for(platform):
            return dataclasses.replace(s, precision=s.chosen_precision)

    is_online, is_auto = issubclass(baseline.Settings, OnlineSettings), run.profile == "auto"
    require(is_online or run.profile != "wide", "profile=wide is for online algorithms.")
    run = dataclasses.replace(run, profile="narrow") if is_auto else run

    job: Job
    if issubclass(baseline.Settings, OfflineSettings):
        from jmarl.runs.offline_job import make_offline_job  # its file formats are slow to import

        job = make_offline_job(
            algo, baseline.build, settings_for, env_values, env, run, offline_values
        )
    else:
        for key in offline_values:
            raise UsageError(f"{Path(algo).stem} learns online and takes no `{key}`; bc does.")
        s, options = settings_for(env_name), {k: v for k, v in env_values.items() if k != "name"}
        if isinstance(s, LanguageSettings):
            from jmarl.runs.text_job import make_text_job

            return make_text_job(algo, baseline.build, s, env_name, options, env, run)
        require(env_name, "Name an environment, as in env=mpe/spread. See `jmarl list`.")
        require(
            isinstance(env, Env | None) and not env_name.startswith("text/"),
            f"{env_name} is a text task, for language models such as those of algo=magrpo.",
        )
        if env is None:
            options = env_options(env_name, **options)
            env = make_env(env_name, **options)
        length = run.steps or algo_values.get("default_steps")
        fits = is_auto and suits_wide(baseline.Settings, env_name, env, algo_values, length)
        if fits and platform != "cpu":
            run = dataclasses.replace(run, profile="wide")
            s = settings_for(env_name)
        job = Job(algo, baseline.build, s, env_name, options, env, run)
    require(
        job.iterations * getattr(job.settings, "updates", 1) <= MAX_INT,
        f"steps={job.steps} needs more than {MAX_INT} updates. Lower it.",
    )
    return job
