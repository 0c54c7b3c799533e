"""Multi-agent reinforcement learning in JAX."""

import importlib
from pathlib import Path
from typing import Any

# In a clone, `jmarl.baselines` and `jmarl.configs` lie beside the package.
if (Path(__file__).parents[1] / "configs" / "experiment").is_dir():
    __path__.append(str(Path(__file__).parents[1]))

# Imported on first use, so that `import jmarl` is quick and touches no device.
_HOMES = {
    "train": "jmarl.runs.api",
    "resume": "jmarl.runs.api",
    "evaluate": "jmarl.runs.opening",
    "load_params": "jmarl.runs.opening",
    "export": "jmarl.runs.opening",
    "sweep": "jmarl.runs.sweep",
    "plot": "jmarl.compare.report",
    "load_policy": "jmarl.online.policy",
    "render": "jmarl.online.render",
    "crossplay": "jmarl.online.crossplay",
    "load_team": "jmarl.llm.agents",
    "load_memory_agent": "jmarl.llm.agents",
    "TextTask": "jmarl.llm.tasks.base",
    "make_task": "jmarl.llm.tasks.registry",
    "collect": "jmarl.offline.collect",
    "load_dataset": "jmarl.datasets.files",
    "save_dataset": "jmarl.datasets.files",
    "write_dataset": "jmarl.datasets.files",
    "make_env": "jmarl.envs",
    "check_env": "jmarl.envs",
    "UsageError": "jmarl.errors",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'jmarl' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)
