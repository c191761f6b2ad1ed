"""With the real clients: MLflow on a SQLite file, and W&B offline."""

import json
import time

import pytest

import rlapp
from rlapp.runs.storage.lookup import find_checkpoint
from rlapp.runs.storage.metrics import read_metrics
from rlapp.runs.trackers import senders
from tests.runs.throttle import THROTTLE


@pytest.fixture(autouse=True)
def patience(monkeypatch):
    monkeypatch.setattr(senders, "_PATIENCE", 200)  # The machine may be busy.


def test_mlflow_gets_a_resumed_run_as_one_entry(train, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    mlflow = pytest.importorskip("mlflow")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", address := f"sqlite:///{tmp_path}/store.db")
    monkeypatch.chdir(tmp_path)
    run_dir = train(target=THROTTLE, log__trackers=["mlflow"], env_kwargs={"password": "x"}).run_dir
    rlapp.train(resume=run_dir, steps=960)
    client = mlflow.MlflowClient(address)
    [entry] = client.search_runs(client.get_experiment_by_name("rlapp").experiment_id)
    assert entry.info.status == "FINISHED"
    assert entry.data.params["ppo.epochs"] == "2"
    assert entry.data.params["env_kwargs.password"] == "(hidden)"
    assert entry.data.tags["best_checkpoint"] == str(find_checkpoint(run_dir).path.resolve())
    sent = client.get_metric_history(entry.info.run_id, "train/loss")
    expected = [(row["step"], row["train/loss"]) for row in read_metrics(run_dir)]
    assert sorted((x.step, x.value) for x in sent) == expected


def test_wandb_gets_a_resumed_run_under_one_id(train, tmp_path, monkeypatch):
    pytest.importorskip("wandb")
    monkeypatch.setenv("WANDB_MODE", "offline")
    for name in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / name))
    run_dir = train(log__trackers=["wandb"]).run_dir
    rlapp.train(resume=run_dir, steps=960)
    note = json.loads((run_dir / "trackers" / "wandb.json").read_text())
    first, second = sorted(run_dir.glob("wandb/offline-run-*/*.wandb"))
    assert first.name == second.name == f"run-{note['id']}.wandb"
    loss = repr(read_metrics(run_dir)[-1]["train/loss"]).encode()[:12]
    assert loss in second.read_bytes() and loss not in first.read_bytes()
    assert all(x in first.read_bytes() for x in (b"ppo.epochs", b"best_checkpoint"))


def test_a_tracker_that_hangs_costs_the_run_nothing(train, tmp_path, monkeypatch, messages):
    (tmp_path / "mlflow.py").write_text(
        "import os, time\n"
        "while not os.path.exists(__file__ + '.end'): time.sleep(0.1)\n"
        "raise ConnectionError('down')"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setattr(senders, "_PATIENCE", 0)
    try:
        result = train(log__trackers=["mlflow"])
    finally:
        (tmp_path / "mlflow.py.end").touch()
    assert result.status == "completed" and "still being sent to mlflow" in messages.text
    deadline = time.monotonic() + 120
    while "ConnectionError: down" not in (result.run_dir / "trackers" / "mlflow.log").read_text():
        assert time.monotonic() < deadline
        time.sleep(0.1)
