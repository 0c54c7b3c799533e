"""Imports go one way."""

import re
from pathlib import Path

import jmarl

LAYERS = [
    {"errors", "machine", "files", "config_keys"},
    {"user_code"},
    {"imports", "kernels"},
    {"settings"},
    {"envs", "updates"},
    {"networks", "replay", "datasets"},
    {"loops", "llm"},
    {"runs", "overrides"},
    {"compare"},
    {"cli"},
    {"__init__", "__main__"},
]


def test_a_part_imports_only_from_the_layers_below_it():
    root, level = (
        Path(jmarl.__file__).parent,
        {x: n for n, layer in enumerate(LAYERS) for x in layer},
    )
    upward = []
    for file in root.rglob("*.py"):
        part = file.relative_to(root).parts[0].removesuffix(".py")
        used = re.findall(
            r"^ *(?:from|import) jmarl(?:\.| import )(\w+)", file.read_text("utf-8"), re.M
        )
        upward += [(file.name, x) for x in used if x != part and level[x] >= level[part]]
    assert not upward
