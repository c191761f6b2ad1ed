"""What each tracker is told. Its own environment variables say where it is."""

import os
import re
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

Rows = Sequence[Mapping[str, float]]


class Client(Protocol):
    id: str

    def send_settings(self, settings: Mapping[str, Any]) -> None: ...

    def send_rows(self, rows: Rows) -> None: ...

    def finish(self, best: Path, has_ended: bool) -> None: ...


class MLflow:
    def __init__(self, run_dir: Path, known_id: str | None) -> None:
        os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")  # The next round is a retry.
        os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
        import mlflow

        self._client = client = mlflow.MlflowClient()
        self._entities = mlflow.entities
        if known_id is None:
            name = os.environ.get("MLFLOW_EXPERIMENT_NAME", "rlapp")
            found = client.get_experiment_by_name(name)
            experiment = found.experiment_id if found else client.create_experiment(name)
            known_id = client.create_run(experiment, run_name=run_dir.name).info.run_id
        self.id: str = known_id

    def send_settings(self, settings: Mapping[str, Any]) -> None:
        """MLflow keeps a parameter's first value, so what a resume changes becomes a tag."""
        self._client.update_run(self.id, "RUNNING")
        known = self._client.get_run(self.id).data.params
        texts = {_plain(key): str(value) for key, value in settings.items()}
        new = [self._entities.Param(key, x) for key, x in texts.items() if key not in known]
        tags = [self._entities.RunTag(key, x) for key, x in texts.items() if known.get(key, x) != x]
        self._client.log_batch(self.id, params=new, tags=tags, synchronous=True)

    def send_rows(self, rows: Rows) -> None:
        now = int(1000 * time.time())
        metrics = [
            self._entities.Metric(_plain(tag), value, now, int(row["step"]))
            for row in rows
            for tag, value in row.items()
            if tag != "step"
        ]
        self._client.log_batch(self.id, metrics, synchronous=True)

    def finish(self, best: Path, has_ended: bool) -> None:
        self._client.set_tag(self.id, "best_checkpoint", str(best))
        self._client.set_terminated(self.id, "FINISHED" if has_ended else "KILLED")


class WeightsAndBiases:
    def __init__(self, run_dir: Path, known_id: str | None) -> None:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        import wandb

        # By default it would also send code, git's state and facts about the machine.
        only_ours = wandb.Settings(
            console="off",
            disable_git=True,
            save_code=False,
            x_disable_meta=True,
            x_disable_stats=True,
            x_save_requirements=False,
        )
        self._run = wandb.init(
            project=os.environ.get("WANDB_PROJECT", "rlapp"),
            name=os.environ.get("WANDB_NAME", run_dir.name),
            dir=os.environ.get("WANDB_DIR", run_dir),
            id=known_id,
            resume="allow",
            settings=only_ours,
        )
        self.id = self._run.id

    def send_settings(self, settings: Mapping[str, Any]) -> None:
        self._run.config.update(dict(settings), allow_val_change=True)

    def send_rows(self, rows: Rows) -> None:
        for row in rows:
            self._run.log(dict(row), step=int(row["step"]), commit=True)

    def finish(self, best: Path, has_ended: bool) -> None:
        self._run.summary["best_checkpoint"] = str(best)
        self._run.finish(0 if has_ended else 1)


CLIENTS: dict[str, Callable[[Path, str | None], Client]] = {
    "mlflow": MLflow,
    "wandb": WeightsAndBiases,
}


def _plain(name: str) -> str:
    """As MLflow takes it."""
    return re.sub(r"[^\w./ -]|\.(?=\.|/|$)|(?<=/)/|/$", "_", name)[:250]
