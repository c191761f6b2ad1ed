"""Gymnasium's normalising wrappers neither scale a score nor take statistics from a policy."""

import tomllib

import pytest

import rlapp
from tests.defaults import wrapped_envs
from tests.defaults.test_arguments import SMALL, training_returns

ENVS = "tests.defaults.wrapped_envs"
RENT = 4 * 50
UNFIT = [
    (f"{ENVS}:Whitened-v0", {}, "`Whitener` (a `NormalizeObservation`)"),
    (f"{ENVS}:WhitenedVector-v0", {}, "wrapper `NormalizeObservation`"),
    (f"{ENVS}:Rent", {"wrappers": f"{ENVS}:whitened"}, "NormalizeObservation"),
    (f"{ENVS}:Rent", {"wrappers": f"NormalizeObservation,{ENVS}:scaled"}, "NormalizeObservation"),
    (f"{ENVS}:ScaledAndClipped-v0", {}, "NormalizeReward"),
    (f"{ENVS}:Scaled-v0", {"normalize.rewards": "false"}, "NormalizeReward"),
]


def test_rlapps_normalizers_take_the_place_of_those_in_a_config(cli, project):
    settings = SMALL | {"wrappers": "NormalizeObservation,NormalizeReward,FlattenObservation"}
    settings |= {"normalize.observations": "false", "normalize.rewards": "false"}
    trained = cli("train", f"{ENVS}:Rent", "--steps=64", "--run-dir=run", "--json", **settings)
    assert (training_returns(project / "run"), trained.json["eval_return"]) == ({RENT}, RENT)
    assert "takes the place of the wrapper NormalizeObservation" in trained.said
    stored = tomllib.loads((project / "run" / "config.toml").read_text())
    assert [wrapper["name"] for wrapper in stored["wrappers"]] == ["FlattenObservation"]
    assert stored["normalize"] == {"observations": True, "rewards": True}


@pytest.mark.parametrize(
    "target",
    [wrapped_envs.scaled, pytest.param(wrapped_envs.scaled_vector, marks=pytest.mark.slow)],
)
def test_a_factory_that_scales_rewards_trains_in_the_tasks_units(project, target):
    result = rlapp.train(target, steps=64, run_dir="run", settings=SMALL)
    assert (training_returns(project / "run"), result.eval_return) == ({RENT}, RENT)


@pytest.mark.parametrize(
    "env",
    [
        *(f"{ENVS}:{name}-v0" for name in ("Scaled", "ScaledBySpec", "ScaledAndClipped")),
        *(wrapped_envs.scaled_vector, wrapped_envs.vector_of_scaled),
    ],
)
def test_a_score_is_never_scaled(env):
    assert rlapp.evaluate("random", 2, env=env).returns == [RENT] * 2


@pytest.mark.parametrize(("target", "settings", "name"), UNFIT)
def test_a_wrapper_that_cannot_be_replaced_is_refused_by_name(cli, project, target, settings, name):
    assert cli("train", target, "--run-dir=run", **settings).refuses(name)
    assert not (project / "run").exists()
    checked = cli("check-env", target, **settings)
    assert checked.status == 1
    assert name in checked.said.partition("fault")[2]


def test_a_factory_that_normalizes_observations_is_refused(project):
    with pytest.raises(rlapp.UsageError, match="NormalizeObservation"):
        rlapp.train(wrapped_envs.whitened, steps=64)


@pytest.mark.parametrize("name", ["Frozen-v0", "Scaled-v0"])
def test_frozen_statistics_and_a_plain_scale_pass_the_check(cli, name):
    checked = cli("check-env", f"{ENVS}:{name}")
    assert checked.status == 0
    assert "From 50 to 50" in checked.said or "earned 50" in checked.said


@pytest.mark.slow
def test_a_stored_run_with_such_wrappers_resumes_and_scores_in_the_tasks_units(
    project, monkeypatch
):
    rlapp.train(wrapped_envs.whitened_later, steps=64, run_dir="run", settings=SMALL)
    monkeypatch.setenv("WHITENED", "1")
    assert rlapp.train(wrapped_envs.whitened_later, resume="run", steps=128).eval_return == RENT
