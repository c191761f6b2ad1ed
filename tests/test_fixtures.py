"""Runs stored in each released format still open, act as they did, and resume."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import rlapp
from rlapp.runs.storage.metrics import read_metrics

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.mark.parametrize("agent", ["ppo", "reinforce", "muzero"])
def test_format_1(agent, tmp_path):
    stored = FIXTURES / "format-1" / agent
    policy = rlapp.load(stored)
    assert policy.checkpoint.format_version == 1
    for line in stored.with_suffix(".jsonl").read_text().splitlines():
        step = json.loads(line)
        action = policy.act(step["observation"], step["mask"])
        np.testing.assert_allclose(action, step["action"], atol=1e-4)

    run_dir = shutil.copytree(stored, tmp_path / "run")
    assert rlapp.train(resume=run_dir, steps=1344).steps == 1344
    assert [row["step"] for row in read_metrics(run_dir)] == [640, 1280, 1344]
