"""From a configuration with values left out to a checked job."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax

from jmarl.errors import UsageError, require
from jmarl.host.imports import is_file, optional_libraries
from jmarl.host.user_code import Code, using
from jmarl.kernels.backend import known_platform
from jmarl.runs.algorithms import load_baseline
from jmarl.runs.config_keys import INHERITED
from jmarl.runs.devices import split_cpu
from jmarl.runs.job import CUSTOM_PREFIX, Job, RunSettings, split_env
from jmarl.runs.program import program_class
from jmarl.runs.request import Request
from jmarl.settings import from_values
from jmarl.settings.conditions import require_effect


def make_job(
    config: Mapping[str, Any], env: Any = None, kept: dict[str, Code] | None = None
) -> Job:
    """Check `config`, shaped like `Job.as_config()` with any values left out, and fill it in.

    `env` stands in for an environment without a name. A stored run gives the code that it `kept`,
    and is spared the checks of a newcomer's intent.
    """
    with using(kept or {}) as code:
        request = _request(config, env, stored=kept is not None)
        request.settings_for(None)  # so that a mistake in them is found before anything is read
        job = program_class(request.settings).job_for(request)
        job.require_countable()
    if request.stored:
        return dataclasses.replace(job, code=code)
    tuned = request.tuned(job.family, job.base_values)
    taken = {name: value for name, value in tuned.items() if name not in request.given}
    job = dataclasses.replace(job, code=code, tuned=taken)
    usual = vars(request.settings()) | tuned
    typed = (name for name in request.given if name not in config.get(INHERITED, ()))
    changed = [name for name in typed if getattr(job.settings, name) != usual[name]]
    texts = (x.text for x in code[job.algo].files.values()) if job.algo in code else ()
    require_effect(job.settings, changed, job.facts, b"\n".join(texts))
    job.require_intended()
    return job


def _request(config: Mapping[str, Any], env: Any, stored: bool) -> Request:
    values = {key: value for key, value in config.items() if key != INHERITED}
    given, (env_name, options) = dict(values.pop("algo", {})), split_env(values.pop("env", {}))
    require(given.get("name"), "Name an algorithm, as in algo=qmix. See `jmarl list`.")
    algo, env_name = (
        str(Path(name).resolve()) if is_file(name) else name
        for name in (str(given.pop("name")), env_name)
    )
    with optional_libraries():
        baseline = load_baseline(algo)
    kind, name = baseline.Settings, Path(algo).stem
    require(hasattr(kind, "program"), f"The Settings of {name} must extend one of jmarl's.")
    for stray in values.keys() & {field.name for field in dataclasses.fields(kind)}:
        raise UsageError(f"Unknown setting {stray!r}. Did you mean 'algo.{stray}'?")
    for key in values.keys() & kind.foreign_keys.keys():
        raise UsageError(f"{name} takes no `{key}`: {kind.foreign_keys[key]}.")
    keys = program_class(kind).keys
    others = {key: values.pop(key) for key in keys if key in values}
    run = from_values(RunSettings, values, others=keys)
    require(hasattr(kind, "wide") or run.profile != "wide", f"{name} has no profile=wide.")
    require(
        env is not None or not env_name.startswith(CUSTOM_PREFIX),
        f"{env_name} was given as a Python object: pass it again, as `env=`, from Python.",
    )
    if run.init:
        run = dataclasses.replace(run, init=str(Path(run.init).expanduser().resolve()))
    if not known_platform():
        split_cpu(run.seeds, run.devices_per_seed)  # too late once JAX has started
    platform = known_platform() or jax.default_backend()
    return Request(
        algo, baseline.build, kind, given, env_name, options, env, run, others, platform, stored
    )
