"""What a run ran: one record for its method, and one for its task.

Runs may pool their seeds exactly when both are equal. Both come from a stored configuration alone.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from jmarl.host.imports import is_file

LIBRARIES = ("jmarl", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "jaxmarl", "numpy")
# These change a result by rounding at most; `steps` stands for the first.
INCIDENTAL = {"default_steps", "device_gib", "remat", "sample_batch", "microbatch_tokens"}


class Record(NamedTuple):
    name: str
    values: dict[str, Any]

    @property
    def key(self) -> str:
        return json.dumps(self, sort_keys=True, default=str)


def frozen_weights(config: Mapping[str, Any]) -> list[str]:
    """The versions of the pretrained models that a run stands on."""
    return [value for name, value in config["versions"].items() if name not in ("env", *LIBRARIES)]


def method_of(config: Mapping[str, Any]) -> Record:
    settings = {
        name: value
        for name, value in config["algo"].items()
        if name not in {"name", *INCIDENTAL} and not name.endswith("devices")
    }
    versions, own = config["versions"], config["identity"]
    made_of = {"weights": "+".join(frozen_weights(config)), "code": own["code"]}
    # Its learning rate and exploration did not fall as in a run of this length.
    earlier = [each["steps"] for each in own.get("lengthenings", ()) if each["iteration"]]
    made_of |= {
        "init": own.get("init"),
        "lengthened_from": earlier[0] if len(earlier) == 1 else earlier,
    }
    values = settings | {"steps": config["steps"], "jmarl": versions.get("jmarl")}
    return Record(
        Path(config["algo"]["name"]).stem, values | {k: v for k, v in made_of.items() if v}
    )


def task_of(config: Mapping[str, Any]) -> Record:
    options, own = dict(config["env"]), config["identity"]
    name, data = str(options.pop("name", "")), config.get("contents", ())
    name = Path(name).name if is_file(name) else name
    options = own["defaults"] | options
    for key in options.keys() & {"data", "eval_data"}:  # the version covers what they hold
        options[key] = options[key] and Path(str(options[key])).name
    if data:
        # The data's own environment is the only one in which it may be evaluated.
        options = {} if data[0]["env"] else options | {"env": name}
        options |= {"data": "+".join(f"{each['checksum']:08x}" for each in data)}
        options |= {"unseen": config["unseen"]} if config.get("unseen") else {}
        name = "+".join(Path(each["path"]).stem for each in data)
    made_of = {"version": config["versions"].get("env"), "code": own["env_code"]}
    made_of |= {f".{attribute}": value for attribute, value in own["env_object"].items()}
    return Record(
        name, options | {f"({k})" if k in options else k: v for k, v in made_of.items() if v}
    )
