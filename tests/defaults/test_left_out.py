"""A part of the observation that no network can take is left out only while it never changes."""

import pytest

from tests.defaults.test_arguments import SMALL

ENVS = "tests.defaults.wrapped_envs"
CHANGING = [
    ("Errand", "within", "observation.board.note"),
    ("Errand", "between", "observation.board.note"),
    ("Errand", "parcel", "observation.board.parcel"),
    ("Errands-v0", "within", "observation.board.note"),
]


@pytest.mark.parametrize(("env", "changes", "key"), CHANGING)
def test_the_check_names_the_part_that_changes(cli, env, changes, key):
    checked = cli("check-env", f"{ENVS}:{env}", f"--env-kwarg=changes={changes}")
    assert checked.status == 1
    assert key in checked.said.partition("fault")[2]


def test_a_sequence_of_things_of_one_size_is_seen_and_so_may_change(cli):
    checked = cli("check-env", f"{ENVS}:Errand", "--env-kwarg=changes=stops")
    assert checked.status == 0 and "observation.board.stops: Sequence" in checked.said


def test_a_sequence_that_changes_at_once_is_refused_before_there_is_a_run(cli, project):
    trained = cli("train", f"{ENVS}:Errand", "--env-kwarg=changes=within", "--run-dir=run")
    assert trained.refuses("observation.board.note", "changes")
    assert not (project / "run").exists()


@pytest.mark.parametrize(
    ("env", "workers"),
    [
        ("Errand", 0),
        pytest.param("Errand", 1, marks=pytest.mark.slow),
        pytest.param("Errands-v0", 0, marks=pytest.mark.slow),
    ],
)
def test_a_sequence_trains_until_it_changes_however_late(cli, project, env, workers):
    target = f"{ENVS}:{env}", "--env-kwarg=changes=late", "--run-dir=run", "--json"
    trained = cli("train", *target, "--steps=64", num_workers=workers, **SMALL)
    assert trained.json["eval_return"] == 200
    assert cli("train", "--resume=run", "--steps=2k").refuses("observation.board.note", "changes")
    assert cli("eval", "run", "--episodes=500", "--json").json["episodes"] == 500
