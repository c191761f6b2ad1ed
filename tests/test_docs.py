"""The examples in the docs run, and their links lead somewhere."""

import json
import re
import shlex
import shutil

import pytest
from click.testing import CliRunner

import rlapp
from rlapp import parts
from rlapp.cli.main import main
from tests.processes import ROOT, finish, start

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


@pytest.mark.slow
def test_the_python_page(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for block in blocks("python.md", "python"):
        exec(block, {})
    first, second = capsys.readouterr().out.splitlines()
    assert first.startswith("completed")
    assert float(first.split()[1]) > 100
    assert second == "callback"


@pytest.mark.slow
def test_an_agent_from_an_empty_file_as_the_page_says(tmp_path):
    (tmp_path / "a2c.py").write_text("\n".join(blocks("agents.md", "python")))
    [commands] = blocks("agents.md", "sh")
    _, train, _ = (line.split()[1:] for line in commands.splitlines())
    result, _ = finish(start(*train, "--set", "eval.every=0", "--json", cwd=tmp_path))
    assert result["eval_return"] > 150  # A random policy gets 22.


def test_the_agents_page_names_every_part():
    page = (ROOT / "docs" / "agents.md").read_text()
    assert [name for name in parts.__all__ if not re.search(rf"\b{name}\b", page)] == []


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


@pytest.mark.slow
def test_the_trading_example_beats_holding_on_prices_that_it_never_saw(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT / "examples" / "trading")
    rlapp.train("trading.toml", steps=20_000, run_dir=tmp_path)
    report = rlapp.evaluate(tmp_path, env_kwargs={"prices": "test.csv"})
    assert report.env_kwargs == {"prices": "test.csv"}
    assert report.info["info_last/wealth"] > 1.05  # Holding ends at about 1.


@pytest.mark.slow
def test_the_compiled_page_leads_to_a_copy_that_agrees_and_learns(tmp_path, monkeypatch):
    (tmp_path / "river_tensorflow.py").write_text(blocks("compiled.md", "python")[0])
    shutil.copy(ROOT / "examples" / "environments" / "river_python.py", tmp_path)
    monkeypatch.chdir(tmp_path)
    check, train = (line.split()[1:] for line in blocks("compiled.md", "sh")[0].splitlines())
    assert "It agrees with the original" in CliRunner().invoke(main, check).output
    assert CliRunner().invoke(main, [*train, "--run-dir", "run"]).exit_code == 0
    assert rlapp.evaluate("run", 1, env_kwargs={"current": 0}).mean == pytest.approx(0.4)


@pytest.mark.slow
def test_the_tutorial(tmp_path, monkeypatch, capsys):
    environment, run_the_model = blocks("tutorial.md", "python")
    (tmp_path / "tower.py").write_text(environment)
    monkeypatch.chdir(tmp_path)
    check, *commands = (shlex.split(block)[1:] for block in blocks("tutorial.md", "sh"))
    assert "is ready to train on, with 1 warning" in CliRunner().invoke(main, check).stdout
    results = [CliRunner().invoke(main, [*command, "--json"]) for command in commands]
    assert [result.exit_code for result in results] == [0, 0, 0]
    trained, report, _ = (json.loads(result.stdout) for result in results)
    assert [limit["holds"] for limit in trained["constraints"]] == [True]

    scored = report["evaluation"]
    rule = scored["against"]["report"]
    assert rule["mean"] == pytest.approx(-34, abs=1)
    assert scored["mean"] / rule["mean"] < 0.6  # The bill has about halved.
    holds = {x["env_kwargs"]["demand"]: x["constraints"][0]["holds"] for x in scored["grid"]}
    assert holds == {0.04: True, 0.05: True, 0.07: False}
    assert "does better than tower:float_switch" in report["verdict"][0]
    assert report["verdict"][0] in (tmp_path / "tower.html").read_text()

    capsys.readouterr()
    exec(run_the_model, {})
    assert capsys.readouterr().out == "[1 0]\n"
