"""The manual's snippets run, and its commands are accepted."""

import re
import shlex
from pathlib import Path

import pytest
from support import write_blank_data

from jmarl.cli import main
from jmarl.overrides import compose

ROOT = Path(__file__).parents[1]
PAGES = {
    page.name: page.read_text("utf-8") for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
}
SNIPPETS = {name: re.findall(r"```python\n(.*?)```", text, re.S) for name, text in PAGES.items()}
COMMANDS = {
    line for text in PAGES.values() for line in re.findall(r"jmarl (train [^`\n#]*=[^`\n#]*)", text)
}


@pytest.mark.parametrize("page", sorted(name for name in PAGES if SNIPPETS[name]))
def test_snippets_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for snippet in SNIPPETS[page]:
        exec(snippet, names)


@pytest.mark.parametrize("command", sorted(COMMANDS))
def test_training_commands_describe_valid_jobs(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    words = shlex.split(command.replace("$map", "5m"))
    if "--multirun" not in words:
        write_blank_data(compose([word for word in words if "=" in word])[0])
    assert main([*words, "--help"]) == 0


def test_links_lead_somewhere():
    for name, text in PAGES.items():
        folder = ROOT if name == "README.md" else ROOT / "docs"
        for link in re.findall(r"\]\((?!http)([^)#]+)", text):
            assert (folder / link).exists(), f"{name} links to {link}"
