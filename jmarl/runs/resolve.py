"""From a configuration with values left out to a checked job."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax

from jmarl.config_keys import INHERITED
from jmarl.envs import Env, env_options, make_env
from jmarl.envs.registry import unstated_defaults
from jmarl.errors import UsageError, require
from jmarl.imports import is_file, llm_extra
from jmarl.kernels.backend import known_platform, tracing_for
from jmarl.llm.tasks.base import Problems
from jmarl.llm.tasks.registry import require_options_used
from jmarl.runs.algorithms import load_baseline
from jmarl.runs.devices import split_cpu
from jmarl.runs.fingerprint import fingerprint, plain
from jmarl.runs.job import CUSTOM_PREFIX, Job, RunSettings, joined_env, split_env
from jmarl.runs.profiles import suits_wide, tuned_values
from jmarl.settings import OfflineSettings, OnlineSettings, from_values
from jmarl.settings.conditions import require_effect
from jmarl.settings.language import LanguageSettings
from jmarl.settings.schema import MAX_INT
from jmarl.user_code import Code, using

OFFLINE_KEYS = ("dataset", "unseen", "contents")


def make_job(
    config: Mapping[str, Any], env: Any = None, kept: dict[str, Code] | None = None
) -> Job:
    """Check `config`, shaped like `Job.as_config()` with any values left out, and fill it in.

    `env` stands in for an environment without a name. A stored run gives the code that it `kept`,
    and is spared the checks of a newcomer's intent.
    """
    require(
        isinstance(env, Env | Problems | None),
        f"`env` is for a run that trained on a Python object, and takes that; not {env!r:.60}.",
    )
    with using(kept or {}) as code:
        job, changed = _resolved(config, env)
        name, options = split_env(job.as_config()["env"])
        task = getattr(job, "task", None)
        if task:
            job.read_model_files()  # type: ignore[attr-defined]
        own = env if name.startswith(CUSTOM_PREFIX) else is_file(name) and job.env
        defaults = unstated_defaults(name) if job.env else {}
    job = dataclasses.replace(
        job,
        code=code,
        env_object=fingerprint(own, with_code=not is_file(name)) if own else {},
        env_defaults={key: plain(value) for key, value in defaults.items()},
    )
    if kept is None:
        texts = (x.text for x in code[job.algo].files.values()) if job.algo in code else ()
        require_effect(job.settings, changed, task or job.spec, b"\n".join(texts))
        if task and not env:
            require_options_used(name, options)
        require(not (job.env and job.env.doubts), " ".join(job.env.doubts) if job.env else "")
    return job


def _resolved(config: Mapping[str, Any], env: Any) -> tuple[Job, list[str]]:
    """The job, and the settings that `config` changes."""
    values = dict(config)
    algo_values, (env_name, options) = (
        dict(values.pop("algo", {})),
        split_env(values.pop("env", {})),
    )
    inherited = values.pop(INHERITED, ())
    offline_values = {key: values.pop(key) for key in OFFLINE_KEYS if key in values}
    for stray in values.keys() & {field.name for field in dataclasses.fields(OnlineSettings)}:
        raise UsageError(f"Unknown setting {stray!r}. Did you mean 'algo.{stray}'?")
    run = from_values(RunSettings, values, others=OFFLINE_KEYS)
    require(algo_values.get("name"), "Name an algorithm, as in algo=qmix. See `jmarl list`.")
    algo, env_name = (
        str(Path(name).resolve()) if is_file(name) else name
        for name in (str(algo_values.pop("name")), env_name)
    )
    with llm_extra():
        baseline = load_baseline(algo)
    require(
        env or not env_name.startswith(CUSTOM_PREFIX),
        f"{env_name} was given as a Python object: pass it again, as `env=`, from Python.",
    )

    if not known_platform():
        split_cpu(run.seeds, run.devices_per_seed)  # too late once JAX has started
    platform, kind = known_platform() or jax.default_backend(), baseline.Settings

    def settings_for(family: str | None) -> Any:
        tuned = tuned_values(kind, family, run.profile)
        s = from_values(kind, tuned | algo_values, prefix="algo.")
        with tracing_for(platform):
            return dataclasses.replace(s, precision=s.chosen_precision)

    is_online, is_auto = issubclass(kind, OnlineSettings), run.profile == "auto"
    require(is_online or run.profile != "wide", "profile=wide is for online algorithms.")
    run = dataclasses.replace(run, profile="narrow") if is_auto else run
    settings_for(None)  # so that a mistake in them is found before anything is read
    for key in () if issubclass(kind, OfflineSettings) else offline_values:
        raise UsageError(f"{Path(algo).stem} learns online and takes no `{key}`; bc does.")

    job: Job
    if issubclass(kind, OfflineSettings):
        from jmarl.runs.offline_job import make_offline_job  # its file formats are slow to import

        env_values = joined_env(env_name, options)
        job = make_offline_job(
            algo, baseline.build, settings_for, env_values, env, run, offline_values
        )
    elif issubclass(kind, LanguageSettings):
        from jmarl.runs.text_job import make_text_job

        job = make_text_job(algo, baseline.build, settings_for, env_name, options, env, run)
    else:
        require(env_name, "Name an environment, as in env=mpe/spread. See `jmarl list`.")
        require(
            isinstance(env, Env | None) and not env_name.startswith("text/"),
            f"{env_name} is a text task, for language models such as those of algo=magrpo.",
        )
        if env is None:
            options = env_options(env_name, **options)
            env = make_env(env_name, **options)
        length = run.steps or algo_values.get("default_steps")
        if is_auto and platform != "cpu" and suits_wide(kind, env, algo_values, length):
            run = dataclasses.replace(run, profile="wide")
        job = Job(algo, baseline.build, settings_for(env.spec.family), env_name, options, env, run)
    require(
        job.iterations * getattr(job.settings, "updates", 1) <= MAX_INT,
        f"steps={job.steps} needs more than {MAX_INT} updates. Lower it.",
    )
    tuned = tuned_values(kind, job.family, run.profile)
    usual = vars(kind()) | tuned
    typed = (name for name in algo_values if name not in inherited)
    changed = [name for name in typed if getattr(job.settings, name) != usual[name]]
    taken = {name: value for name, value in tuned.items() if name not in algo_values}
    return dataclasses.replace(job, tuned=taken), changed
