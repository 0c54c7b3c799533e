"""The tasks of an offline run: which datasets belong together, and where each is evaluated."""

import dataclasses
import json
import logging
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from jmarl.datasets.contents import Contents
from jmarl.envs import Env, EnvSpec, env_options, make_env
from jmarl.envs.registry import is_env_name
from jmarl.errors import require
from jmarl.runs.job import CUSTOM_PREFIX, split_env

logger = logging.getLogger("jmarl")


@dataclasses.dataclass(frozen=True)
class Task:
    label: str
    spec: EnvSpec
    env: Env | None  # None: not at hand
    data: tuple[Contents, ...] = ()  # none: the task is only evaluated


def tasks_with_data(
    data: Sequence[Contents], given: Mapping[str, Any], env: Env | None
) -> list[Task]:
    """One task per environment. `given`, the run's `env…` values, may only complete the data's."""
    options = split_env(given)[1]
    groups: dict[str, list[tuple[Contents, str | None, dict[str, Any]]]] = {}
    for each in data:
        name = given.get("name") or each.env
        require(name or not options, f"{each.path} records no environment. Name one with env=.")
        if each.env and not env:
            recorded = _resolved(each.env, each.env_options)
            require(
                name == each.env and _resolved(name, recorded | options) == recorded,
                f"{each.path} was recorded in {_label(each.env, recorded)}, and a policy is "
                "evaluated only where its data comes from. Leave out `env`.",
            )
        merged = _resolved(name, each.env_options | options) if name else {}
        groups.setdefault(_label(name, merged) if name else "", []).append((each, name, merged))

    tasks = []
    for label, members in groups.items():
        first, name, merged = members[0]
        at_hand = env
        if name and not env and (given.get("name") or is_env_name(name)):
            at_hand = make_env(name, **merged)
        elif name and not env:
            how = "pass it as `env=`" if name.startswith(CUSTOM_PREFIX) else f"add env={name}"
            logger.warning(
                f"A dataset cannot make jmarl run code, so the policy will not play in {name}. "
                f"To have it play there, {how}."
            )
        contents = tuple(member[0] for member in members)
        ranges = [x for each in contents for x in each.action_range]
        widest = dataclasses.replace(first, action_range=[min(ranges), max(ranges)])
        spec = at_hand.spec if at_hand else widest.spec()
        for each in contents:
            each.require_fit(spec, label if at_hand else first.path)
            if at_hand:
                _require_same_game(each, spec, label)
        tasks.append(Task(label or "recorded data", spec, at_hand, contents))
    return tasks


def unseen_task(entry: Any) -> Task:
    """From a name, or from a mapping of `name` and options."""
    options = dict(entry) if isinstance(entry, Mapping) else {"name": entry}
    name = options.pop("name", None)
    require(
        isinstance(name, str),
        f"unseen takes names, or mappings such as {{name:mpe/spread,num_agents:5}}; not {entry!r}.",
    )
    env = make_env(name, **options)
    return Task(_label(name, _resolved(name, options)), env.spec, env)


def _require_same_game(data: Contents, spec: EnvSpec, label: str) -> None:
    require(
        data.longest <= spec.max_steps,
        f"{data.path} has an episode of {data.longest} steps, and {label} stops at "
        f"{spec.max_steps}.",
    )
    if data.env_version not in (None, spec.version):
        warnings.warn(
            f"{data.path} was recorded in version {data.env_version} of {label}, "
            f"and this is version {spec.version}.",
            stacklevel=2,
        )


def _resolved(name: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """With the defaults filled in, and as a file would hold them."""
    return json.loads(json.dumps(env_options(name, **options) if is_env_name(name) else options))


def _label(name: str, options: Mapping[str, Any]) -> str:
    defaults = _resolved(name, {})
    changed = [
        f"{k}={v}" for k, v in sorted(options.items()) if k not in defaults or v != defaults[k]
    ]
    return f"{name}({','.join(changed)})" if changed else name
