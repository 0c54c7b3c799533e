"""Imports go one way."""

import re
from pathlib import Path

import jmarl

ROOT = Path(jmarl.__file__).parent
LAYERS = [
    {"errors"},
    {"host"},
    {"kernels"},
    {"settings"},
    {"envs", "updates"},
    {"networks", "replay", "datasets"},
    {"loops"},
    {"runs"},
    {"online", "llm", "compare"},
    {"offline"},
    {"cli"},
    {"__init__", "__main__"},
]


def imports_of(file):
    text = file.read_text("utf-8")
    return re.findall(r"^ *(?:from|import) (jmarl(?:\.| import )\w+|\w+)", text, re.M)


def test_a_part_imports_only_from_the_layers_below_it():
    level, upward = {x: n for n, layer in enumerate(LAYERS) for x in layer}, []
    for file in ROOT.rglob("*.py"):
        part = file.relative_to(ROOT).parts[0].removesuffix(".py")
        used = [re.split(r"\W", x)[-1] for x in imports_of(file) if x.startswith("jmarl")]
        upward += [(file.name, x) for x in used if x != part and level[x] >= level[part]]
    assert not upward


def test_runs_names_no_kind_of_training():
    kinds = re.compile(r"online|offline|llm\b|language|dataset|transcript|text(task|job)", re.I)
    texts = {file.name: file.read_text("utf-8") for file in (ROOT / "runs").glob("*.py")}
    assert not [(name, found[0]) for name, text in texts.items() for found in kinds.finditer(text)]


def test_only_the_command_line_knows_hydra():
    users = [f for f in ROOT.rglob("*.py") if {"hydra", "omegaconf"} & set(imports_of(f))]
    assert {file.parent.name for file in users} == {"cli"}
