"""A new instance is given every call that a callback made, in order."""

import pytest

import rlapp
from tests.defaults.calls_envs import FAULTS, Yard
from tests.learners import small_settings

MANY = 1200  # More than are kept of a setter's calls.
SETTINGS = small_settings("ppo", num_envs=1, eval__episodes=0, recovery__env_restarts=1)


class Builder(rlapp.Callback):
    def on_start(self, run):
        self.found = run.call_env("survey")
        self.gaps = run.call_env("gap"), next(run.call_env("gap_calls")[0])

    def on_update(self, run):
        if run.steps == 16:
            for n in (3, 1, 1, 2):
                run.call_env("add_wall", n)
            for n in range(MANY):
                run.call_env("dig", n % 7)
                run.call_env("lay_tile", n)
                run.call_env("raise_rent", n)
            for n in range(3 * MANY):
                run.call_env("set_gap", n)
            for n in (7, 8):
                run.set_env_attr("x", n)
                run.call_env("add_post")
        if run.steps == 32:
            run.set_env_attr("fails_once", True)
            FAULTS.append(OSError("the fence fell"))

    def on_end(self, run, result):
        self.left = run.call_env("survey")


@pytest.mark.slow
def test_calls_add_up_again_after_a_restart_and_a_resume_and_setters_do_not_pile_up(project):
    dug = [n % 7 for n in range(MANY)]
    built = [([3, 1, 1, 2], {7, 8}, MANY, sum(range(MANY)), dug)]
    first, second = Builder(), Builder()
    rlapp.train(Yard, steps=64, run_dir="run", settings=SETTINGS, callbacks=[first])
    assert (first.left, FAULTS) == (built, [])
    rlapp.train(Yard, resume="run", steps=80, callbacks=[second])
    assert second.found == built
    gaps, repeated = second.gaps
    assert gaps == [(3 * MANY - 1) / 4]
    assert repeated < MANY
