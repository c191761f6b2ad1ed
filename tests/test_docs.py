"""The examples in the docs run, and their links lead somewhere."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest

from tests.processes import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def test_the_python_page(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for block in blocks("python.md", "python"):
        exec(block, {})
    first, second = capsys.readouterr().out.splitlines()
    assert first.startswith("completed")
    assert float(first.split()[1]) > 100
    assert second == "callback"


def test_adding_an_agent_as_the_page_says(tmp_path):
    package = tmp_path / "rlapp"
    shutil.copytree(ROOT / "rlapp", package)
    [agent], [changes] = blocks("contributing.md", "python"), blocks("contributing.md", "diff")
    (package / "agents" / "a2c.py").write_text(agent)
    for change in changes.split("--- ")[1:]:
        name, *lines = change.splitlines(keepends=True)
        old, new = ("".join(line[1:] for line in lines if line[0] != sign) for sign in "+-")
        text = (package / name.strip()).read_text()
        assert text.count(old) == 1, old
        (package / name.strip()).write_text(text.replace(old, new))

    command = ["-m", "rlapp", "train", "cartpole", "--agent", "a2c", "--set", "eval.every=0"]
    done = subprocess.run(
        [sys.executable, *command, "--steps", "60k", "--json"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["eval_return"] > 150  # A random policy gets 22.


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    text = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    assert text.startswith("# ")
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
