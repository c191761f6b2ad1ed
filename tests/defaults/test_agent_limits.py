"""Large choices and networks, deterministic ops, and the signatures in the agents' manual."""

import inspect
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import get_args, get_type_hints

import pytest

import rlapp
from rlapp import parts
from tests.learners import AGENTS, small_settings, task_for

ROOT = Path(__file__).parents[2]
SWITCH = "tests.defaults.learning_envs:Switch"


@pytest.mark.parametrize("agent", ["dqn", pytest.param("ppo", marks=pytest.mark.slow)])
def test_a_hundred_thousand_choices_train(agent, tmp_path):
    settings = small_settings(agent, num_workers=0, network__hidden=[4], eval__episodes=1)
    settings |= {"dqn.replay_size": 10**6} if agent == "dqn" else {}
    options = {"env_kwargs": {"choices": 100_000}, "steps": 128, "settings": settings}
    assert rlapp.train(SWITCH, run_dir=tmp_path, **options).steps == 128


def run_python(code, folder, **variables):
    environment = os.environ | {"PYTHONPATH": str(ROOT)} | variables
    command = [sys.executable, "-c", code]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux enforces this limit.")
def test_a_wide_network_is_refused_by_the_memory_that_the_process_may_have(tmp_path):
    done = run_python(
        "import resource; resource.setrlimit(resource.RLIMIT_AS, (6 * 10**9,) * 2)\n"
        "from rlapp.cli.main import main\n"
        f"main(['train', '{SWITCH}', '--set', 'network.hidden=[1000000]'])",
        tmp_path,
    )
    assert done.returncode in (1, 2) and "Traceback" not in done.stderr
    assert re.search(r"(?s)GB\s+of\s+memory.*network\.hidden", done.stderr)


def test_a_run_that_needs_much_memory_says_so_first(cli, project):
    # The dataset is looked for only after the estimate, so no memory is spent on this test.
    outcome = cli("train", SWITCH, "--demonstrations=none-v0", network__hidden=[100_000])
    needed = float(re.search(r"needs about ([\d.]+) GB of memory", outcome.said)[1])
    assert needed == pytest.approx(1.2, rel=0.3)  # As measured, beyond TensorFlow itself.


@pytest.mark.parametrize(
    "runs",
    [
        [("ppo", {})],
        pytest.param(
            [*((agent, {}) for agent in AGENTS), ("dqn", {"overlap": True})], marks=pytest.mark.slow
        ),
    ],
    ids=["ppo", "all"],
)
def test_deterministic_ops_train(runs, tmp_path):
    calls = [
        (task_for(agent), small_settings(agent, steps=128, eval__episodes=0, **more))
        for agent, more in runs
    ]
    code = f"import rlapp\nfor env, x in {calls}: print(rlapp.train(env, settings=x).steps)"
    done = run_python(code, tmp_path, TF_DETERMINISTIC_OPS="1")
    assert done.stdout.split() == ["128"] * len(runs), done.stderr


def test_the_manual_gives_the_true_arguments():
    text = (ROOT / "docs" / "agents.md").read_text()
    prose = re.sub(r"(?s)```.*?```", "", text)
    owners = [parts, parts.OffPolicyAgent, parts.AgentSettings, parts.Buffer, parts.PolicyHead]
    owners += [parts.SubNetwork, get_type_hints(parts.PolicyHead.distribution)["return"]]
    owners += get_args(get_type_hints(parts.Agent)["rules"])
    owners += [rlapp.load(ROOT / "tests/fixtures/format-2/dqn").agent.reward_normalizer]
    calls = re.findall(r"`(?:self\.|parts\.)?(\w+)\(([\w, ]*)\)`", prose)
    assert ("distribution", "outputs, log_std, mask") in calls
    for name, arguments in calls:
        if name in ("function", "step"):  # The user's own.
            continue
        named = arguments.split(", ") if arguments else []
        signatures = [inspect.signature(getattr(x, name)) for x in owners if hasattr(x, name)]
        assert any(takes(signature, named) for signature in signatures), (name, signatures)


def takes(signature, named):
    own = [x for x in signature.parameters.values() if x.name != "self"]
    has_rest = all(x.default is not x.empty for x in own[len(named) :])
    return [x.name for x in own[: len(named)]] == named and has_rest
