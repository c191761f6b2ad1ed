"""A `reset` that fails now and then never costs the run, however early it fails."""

import re

import pytest

import rlapp
from tests.learners import small_settings

ENV = "tests.defaults.resets_envs:Ignition"
# One rollout, which ends before any episode does: only the first ones are ever started.
SMALL = small_settings("ppo", num_envs=8, eval__episodes=0, ppo__rollout_steps=8)


def failed_seed(outcome):
    assert outcome.refuses("the engine stalled")
    return int(re.search(r"Error: .*? in `reset`.*? with seed (\d+)", outcome.said)[1])


def test_a_run_whose_first_episode_fails_to_start_is_saved_and_goes_on_without_it(cli, project):
    ends = []
    for workers in (0, 2):
        run = f"run{workers}"
        failed = cli("train", ENV, "--steps=64", f"--run-dir={run}", num_workers=workers, **SMALL)
        ends.append((failed_seed(failed), cli("train", f"--resume={run}", "--json").json))
    (seed, here), (same_seed, in_workers) = ends
    assert seed == same_seed > 100
    assert here["status"] == "completed"
    assert here["weights_sha256"] == in_workers["weights_sha256"]


@pytest.mark.slow
def test_so_is_one_whose_worker_dies_of_it(cli, project):
    kwargs = "--env-kwarg=how=exits", "--env-kwarg=one_in=11"
    outcome = cli("train", ENV, *kwargs, "--steps=64", "--run-dir=run", num_workers=2, **SMALL)
    assert outcome.refuses("died with exit status 5")
    for _ in range(8):
        if (outcome := cli("train", "--resume=run", "--json")).status == 0:
            break
    assert outcome.json["status"] == "completed"


@pytest.mark.parametrize("floods", [False, True])
def test_a_reset_that_fails_in_the_quick_check_is_named_and_passed_over(cli, project, floods):
    kwargs = "--env-kwarg=below=100", f"--env-kwarg=floods={floods}"
    trained = cli("train", ENV, *kwargs, "--steps=64", "--json", **SMALL)
    assert trained.json["status"] == "completed"
    assert "the engine stalled" in trained.said


def test_restarts_cover_the_first_episodes_and_a_change_at_the_start(project):
    class Tunes(rlapp.Callback):
        def on_start(self, run):
            run.set_env_attr("one_in", 5)

    settings = SMALL | {"recovery.env_restarts": 50}
    assert rlapp.train(ENV, steps=64, settings=settings, callbacks=[Tunes()]).status == "completed"


@pytest.mark.parametrize("workers", [0, 1])
def test_a_reset_that_always_fails_is_refused_and_leaves_no_folder(cli, project, workers):
    refused = cli("train", ENV, "--env-kwarg=one_in=1", "--run-dir=run", num_workers=workers)
    assert failed_seed(refused) == 0
    assert not (project / "run").exists()
