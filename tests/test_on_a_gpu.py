"""`pytest -m gpu`: every agent trains, resumes, plays and exports on a real GPU."""

import pytest
import tensorflow as tf

from rlapp.configs.agent_lookup import built_in_agents
from tests.learners import AGENTS, small_settings, task_for
from tests.processes import finish, flags, start

needs_a_gpu = pytest.mark.skipif(not tf.config.list_physical_devices("GPU"), reason="no GPU")
ON_A_GPU = [pytest.mark.gpu, needs_a_gpu]
PRIORITIES = {agent: {f"{agent}__priority_alpha": 1} for agent in ("muzero", "sac", "dqn")}


@pytest.mark.parametrize(
    ("agent", "masked", "device"),
    [
        *(pytest.param(agent, False, "gpu", marks=ON_A_GPU) for agent in AGENTS),
        *(
            pytest.param(agent, True, "gpu", marks=ON_A_GPU)
            for agent in built_in_agents(lambda x: x.masks)
        ),
        # So that these steps can be tried on every machine.
        pytest.param("reinforce", True, "cpu", marks=pytest.mark.slow),
    ],
)
def test_train_resume_evaluate_and_export(agent, masked, device, tmp_path):
    def run(*arguments):
        return finish(start(*arguments, "--device", device))

    env = "tests.toy_envs:Masked-v0" if masked else task_for(agent)
    settings = small_settings(
        agent, steps=256, eval__every=0, xla="auto", **PRIORITIES.get(agent, {})
    )
    run_dir = tmp_path / "run"
    first, said = run("train", env, *flags(settings), "--run-dir", run_dir, "--json")
    assert f"{device.upper()}:0" in said
    second, _ = run("train", "--resume", run_dir, "--steps", 512, "--json")
    assert (first["status"], second["status"], second["steps"]) == ("completed", "completed", 512)
    assert first["weights_sha256"] != second["weights_sha256"]
    assert run("eval", "--checkpoint", run_dir, "--episodes", 2, "--json")[0]["episodes"] == 2

    export = [
        "export",
        "--checkpoint",
        run_dir,
        "--format",
        "saved_model",
        "-o",
        tmp_path / "model",
    ]
    printed, said = start(*export, "--device", device).communicate(timeout=240)
    assert "matches policy.act" in printed, said
