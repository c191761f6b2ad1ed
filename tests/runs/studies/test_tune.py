import json
import threading
from pathlib import Path

import optuna
import pytest
from optuna.trial import TrialState

from rlapp.agents import BUILT_IN
from rlapp.configs.agent_settings import Range
from rlapp.configs.loader import resolve, with_overrides
from rlapp.errors import RlappError, UsageError
from rlapp.runs.studies.names import digest
from rlapp.runs.studies.releases import releases
from rlapp.runs.studies.request import Request
from rlapp.runs.studies.search_space import default_space, search_space, settings_of, suggest
from rlapp.runs.studies.trials import running_scores
from rlapp.runs.studies.tuning import tune
from tests.runs.studies.hparams_tab import read_tab

pytestmark = pytest.mark.usefixtures("fake_trainer")
POOR = 'env = "CartPole-v1"\nagent = "ppo"\nsteps = 1000\nppo.learning_rate = 1e-7\n'
RATES = "[tune]\nppo.learning_rate = { low = 1e-5, high = 1e-1, log = true }\n"
SPACE = {"ppo.learning_rate": Range(1e-5, 1e-1, log=True)}


def run_study(folder, trials, *, space=SPACE, faults=None, **options):
    overrides = {"agent": "ppo", "steps": 1000, "env_kwargs": faults or {}}
    options = {"storage_url": None, "size": 1, "on_progress": lambda progress: None} | options
    config = resolve("cartpole", overrides=overrides)
    return tune(config, space, trials=trials, seeds=1, folder=folder, **options)


def load_study(database):
    return optuna.load_study(study_name=None, storage=f"sqlite:///{database}")


def test_a_score_weighs_late_returns_most():
    rows = [{"step": 104 * k, "eval/mean_reward": 6.0 * k} for k in range(1, 4)]
    assert running_scores(rows, 1000, ended=False) == [6, (6 + 24) / 3, (6 + 24 + 54) / 6]
    assert running_scores(rows, 1000, ended=True)[-1] == (6 + 24 + 18 * 52) / 55
    assert running_scores([], 1000, ended=True) == []


def test_tuning_improves_a_poor_config_and_can_be_extended(rlapp):
    Path("poor.toml").write_text(POOR + RATES)
    assert "The best is trial" in rlapp("tune poor.toml --trials 3 --seeds 1 --jobs 3").stdout
    result = json.loads(rlapp("tune poor.toml --trials 6 --seeds 2 --jobs 3 --json").stdout)
    assert result["completed"] + result["pruned"] == 6
    best, start = result["finalists"][0], result["finalists"][-1]
    assert (start["trial"], start["eval_return"]) == (None, pytest.approx(20.5))
    assert best["eval_return"] > 80
    assert resolve(result["config_path"]) == with_overrides(resolve("poor.toml"), best["settings"])

    def seeds(pattern):
        return {
            resolve(path).seed for path in Path(result["run_dir"]).glob(f"{pattern}/config.toml")
        }

    assert len(seeds("trials/*")) == 6
    assert seeds("finalists/*/*") == {0, 1}
    assert not seeds("trials/*") & {0, 1}
    other = f"tune poor.toml --steps 5 --run-dir {result['run_dir']}"
    assert "other settings" in rlapp(other, status=2).stderr


def test_a_poor_trial_is_pruned(tmp_path):
    options = {"space": {"ppo.learning_rate": [1e-3, 1e-7]}, "faults": {"slow_below": 30}}
    with pytest.raises(KeyboardInterrupt):
        run_study(tmp_path, 0, on_progress=interrupt, **options)
    for rate in [1e-3] * 4 + [1e-7]:
        load_study(tmp_path / "study.db").enqueue_trial({"ppo.learning_rate": rate})
    result = run_study(tmp_path, 5, **options)
    assert (result.completed, result.pruned, result.failed) == (4, 1, 0)
    assert len((tmp_path / "trials/trial-004/metrics.jsonl").read_text().splitlines()) == 5
    rows = read_tab(tmp_path / "trials")
    assert [rows[name]["status"] for name in sorted(rows)] == ["completed"] * 4 + ["pruned"]
    assert rows["trial-004"]["ppo.learning_rate"] == 1e-7
    assert "comparison/score" not in rows["trial-004"]


def interrupt(progress):
    raise KeyboardInterrupt


def test_a_stopped_trial_is_resumed_with_its_settings(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        run_study(tmp_path, 2, on_progress=interrupt)
    (stopped,) = load_study(tmp_path / "study.db").trials
    assert stopped.state == TrialState.RUNNING
    assert run_study(tmp_path, 2).completed == 2
    assert load_study(tmp_path / "study.db").trials[0].params == stopped.params


@pytest.mark.parametrize("folders", ["aa", "ab"])
def test_two_tuners_share_one_study(tmp_path, folders):
    both_have_a_trial = threading.Barrier(2, timeout=60)
    results = []

    def join(folder):
        waits = iter([both_have_a_trial.wait])
        options = {"storage_url": f"sqlite:///{tmp_path}/shared.db"}
        options["on_progress"] = lambda progress: next(waits, int)()
        results.append(run_study(tmp_path / folder, 4, **options))

    threads = [threading.Thread(target=join, args=[folder]) for folder in folders]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    trials = load_study(tmp_path / "shared.db").trials
    assert len({trial.params["ppo.learning_rate"] for trial in trials}) == len(trials) >= 4
    assert [path.read_text() for path in tmp_path.glob("*/trials/*/starts")] == ["x"] * len(trials)
    assert results[0].finalists == results[1].finalists


def test_another_machines_dead_trial_is_given_up(tmp_path):
    run_study(tmp_path, 1)
    load_study(tmp_path / "study.db").ask().set_user_attr("heartbeat", 0)
    result = run_study(tmp_path, 3)
    assert (result.completed, result.failed) == (2, 1)


def test_a_failed_trial_does_not_end_the_study(tmp_path):
    result = run_study(tmp_path, 2, faults={"fail_seed": 1000})
    assert (result.completed, result.failed) == (1, 1)
    rows = read_tab(tmp_path)
    failed, done = rows["trials/trial-000"], rows["trials/trial-001"]
    assert (failed["status"], failed["session"]) == ("failed", "STATUS_FAILURE")
    assert done["comparison/score"] == pytest.approx(load_study(tmp_path / "study.db").best_value)
    start = rows["finalists/start/seed-0"]
    assert start["ppo.learning_rate"] == resolve("cartpole").agent_settings.learning_rate
    assert start["comparison/score"] == pytest.approx(
        next(finalist.score for finalist in result.finalists if finalist.trial is None)
    )


def test_a_trial_with_settings_that_cannot_be_used_is_a_failed_row(tmp_path):
    with pytest.raises(RlappError, match="No trial finished"):
        run_study(tmp_path, 1, space={"ppo.gamma": [2.0]})
    (row,) = read_tab(tmp_path).values()
    assert (row["ppo.gamma"], row["status"]) == (2, "failed")


def test_tuning_a_game_names_the_opponent(rlapp):
    result = rlapp("tune tictactoe --steps 1000 --trials 1 --seeds 1 --jobs 2")
    assert "Returns are of games against perfect." in result.stdout
    assert max(map(len, result.stdout.splitlines())) <= 80


def test_a_bad_storage_is_refused_and_spoils_nothing(tmp_path):
    with pytest.raises(UsageError, match="not a database URL"):
        run_study(tmp_path, 1, storage_url="study.db")
    assert run_study(tmp_path, 1).completed == 1


@pytest.mark.parametrize("agent", BUILT_IN)
def test_each_default_space_gives_valid_configs(agent):
    config = resolve("Any-v0", overrides={"agent": agent, "num_envs": 1, "ppo.minibatches": 64})
    space = search_space("Any-v0", config)
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    configs = set()
    for _ in range(20):
        suggest(trial := study.ask(), space)
        configs.add(with_overrides(config, settings_of(trial.params, space)).model_dump_json())
    assert len(configs) == 20


def space_of(folder, table):
    path = folder / "mine.toml"
    path.write_text(f"{POOR}[tune]\n{table}")
    return search_space(str(path), resolve(path))


def test_the_schema_decides_whether_a_range_is_whole(tmp_path):
    space = space_of(
        tmp_path,
        '"ppo.gamma" = {low = 0, high = 1}\nppo.epochs = {low = 1.0, high = "1k"}\n'
        "network.hidden = [[8], [8, 8]]\nmuzero.gamma = [0.5]",
    )
    suggest(trial := optuna.create_study().ask(), space)
    kinds = {key: type(value) for key, value in settings_of(trial.params, space).items()}
    assert kinds == {"ppo.gamma": float, "ppo.epochs": int, "network.hidden": list}


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("lr = [1]", "ppo.learning_rate"),
        ("ppo.gamma = 0.5", "list of choices"),
        ("ppo.gamma = {low = 0.5}", "low and a high"),
        ("ppo.gamma = {low = 0.5, high = 2}", "ppo.gamma is 2"),
        ("ppo.gamma = {low = 0.9, high = 0.5}", "Swap"),
        ("ppo.gamma = {low = 0, high = 1, log = true}", "above 0"),
        ("network.hidden = {low = 1, high = 9}", "not a single number"),
        ("seed = [1, 2]", "cannot be tuned"),
        ("", "no setting for ppo"),
    ],
)
def test_a_bad_space_gets_its_cause(tmp_path, table, message):
    with pytest.raises(UsageError, match=message):
        space_of(tmp_path, table)


@pytest.mark.parametrize(
    ("agent", "named"), [("ppo", "90dd7589"), ("reinforce", "9b950f0f"), ("muzero", "8fb49da1")]
)
def test_a_study_keeps_the_name_that_format_1_gave_it(agent, named):
    for release in releases():
        config = release.resolve(Request.of("Any-v0", {"agent": agent}), None, players=1)
        space = default_space(config, release.tuning(agent))
        assert digest(release.identity(config) + repr(space)) == named
    second, first = releases()
    assert second.identity(with_overrides(config, {"tf32": False})) != second.identity(config)
    assert first.resolve(Request.of("Any-v0", {"agent": agent, "tf32": False}), None, 1) is None


def test_a_number_in_info_can_be_minimised(rlapp):
    Path("poor.toml").write_text(POOR.replace("1e-7", "1e-3") + RATES)
    metric = "--set eval.metric=info_last/speed --set eval.minimize=true"
    result = json.loads(
        rlapp(f"tune poor.toml --trials 3 --seeds 1 --jobs 3 {metric} --json").stdout
    )
    scores = [finalist["score"] for finalist in result["finalists"]]
    assert scores == sorted(scores)
    assert (result["finalists"][-1]["trial"], scores[-1]) == (None, pytest.approx(35))
