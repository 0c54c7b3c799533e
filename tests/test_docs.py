"""The manual's snippets run, and its commands are accepted."""

import re
import shlex
import shutil
import tomllib
from pathlib import Path

import pytest
from support import write_blank_data

from jmarl.cli import main
from jmarl.cli.overrides import compose

ROOT = Path(__file__).parents[1]
PAGES = {
    page.name: page.read_text("utf-8") for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
}
SNIPPETS = {name: re.findall(r"```python\n(.*?)```", text, re.S) for name, text in PAGES.items()}
COMMANDS = {
    line
    for text in PAGES.values()
    for line in re.findall(r"jmarl ((?:train|sweep) [^`\n#]*=[^`\n#]*)", text)
}


@pytest.mark.parametrize("page", sorted(name for name in PAGES if SNIPPETS[name]))
def test_snippets_run(page, tmp_path, monkeypatch, optimised):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for snippet in SNIPPETS[page]:
        exec(snippet, names)


@pytest.mark.parametrize("command", sorted(COMMANDS))
def test_training_commands_describe_valid_jobs(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(ROOT / "baselines/qmix.py", "mine.py")
    shutil.copytree(ROOT / "examples", "examples")
    Path("my.yaml").write_text(re.search(r"```yaml\n(.*?)```", PAGES["runs.md"], re.S)[1])
    words = shlex.split(command.replace("$map", "5m"))
    if "dataset=" in command or "experiment=" in command:
        write_blank_data(compose([word for word in words if "=" in word])[0])
    assert main([*words, "--help"]) == 0


def test_links_lead_somewhere():
    for name, text in PAGES.items():
        folder = ROOT if name == "README.md" else ROOT / "docs"
        for link in re.findall(r"\]\((?!http)([^)#]+)", text):
            assert (folder / link).exists(), f"{name} links to {link}"


def test_every_table_of_figures_has_a_benchmark_that_exists():
    named = {name for text in PAGES.values() for name in re.findall(r"benchmarks/(\w+\.py)", text)}
    scripts = {path.name: path.read_text("utf-8") for path in (ROOT / "benchmarks").glob("*.py")}
    assert (
        {
            name
            for name, text in scripts.items()
            if "print_header(\n" in text or "    print_header(" in text
        }
        <= named
        <= scripts.keys()
    )


def test_installing_keeps_any_jax_and_leaves_integrations_optional():
    needed = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["dependencies"]
    assert not [line for line in needed if re.search(r"<|==|~=|\[", line)]
    assert not [
        line for line in needed if re.match("jaxlib|torch|wandb|tensorboard|pettingzoo", line)
    ]
