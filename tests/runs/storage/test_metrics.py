import json
import math
from contextlib import closing, suppress

import numpy as np
import pytest
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.tensorflow_stub.errors import OutOfRangeError
from tensorboard.compat.tensorflow_stub.pywrap_tensorflow import PyRecordReader_New

from rlapp.errors import RlappError, UsageError
from rlapp.runs.storage.metrics import MetricsLog, read_metrics
from tests.runs.storage.samples import files_limited_to


def read_events(run_dir):
    """(step, value) pairs, through TensorBoard's own reader, which checks each record's CRC."""
    values = []
    for path in sorted(run_dir.glob("*tfevents*")):
        reader = PyRecordReader_New(str(path))
        with suppress(OutOfRangeError):
            while True:
                reader.GetNext()
                event = Event.FromString(reader.record())
                values += [(event.step, value) for value in event.summary.value]
    return values


def log_steps(run_dir, steps, value, resume_step=None):
    with closing(MetricsLog(run_dir, resume_step)) as log:
        for step in steps:
            log.write(step, step / 10, {"loss": value})


def both_logs(run_dir):
    rows = [(row["step"], row["loss"]) for row in read_metrics(run_dir)]
    assert [(step, value.simple_value) for step, value in read_events(run_dir)] == rows
    return rows


def test_rows_are_strict_json_and_visible_at_once(tmp_path):
    with closing(MetricsLog(tmp_path)) as log:
        log.write(np.int64(8), 1.5, {"loss": np.float32(0.25), "kl": math.nan, "norm": math.inf})
        line = (tmp_path / "metrics.jsonl").read_text()
        assert json.loads(line) == {"step": 8, "seconds": 1.5, "loss": 0.25}
        assert both_logs(tmp_path) == [(8, 0.25)]


def test_a_tag_cannot_displace_the_step(tmp_path):
    with closing(MetricsLog(tmp_path)) as log:
        log.write(8, 1.5, {"step": 3.0})
    assert read_metrics(tmp_path) == [{"step": 8, "seconds": 1.5}]


def test_histograms(tmp_path):
    values = np.random.default_rng(0).normal(size=(10, 50))
    arrays = {"normal": values, "flat": np.array([1e30, 1e30, np.nan]), "empty": np.zeros(0)}
    with closing(MetricsLog(tmp_path)) as log:
        log.write(1, 0, {}, arrays)
    normal, flat = (value.histo for _, value in read_events(tmp_path))
    counts, edges = np.histogram(values, 30)
    assert normal.bucket == counts.tolist()
    assert list(normal.bucket_limit) == pytest.approx(edges[1:])
    assert (normal.num, normal.sum) == (500, pytest.approx(values.sum()))
    assert (flat.bucket, flat.bucket_limit) == ([2], [1e30])


def test_resuming_leaves_no_gap_and_no_doubled_step(tmp_path):
    log_steps(tmp_path, [1, 2, 3, 4], 1.0)
    log_steps(tmp_path, [4, 5], 2.0, resume_step=3)
    assert both_logs(tmp_path) == [(1, 1), (2, 1), (3, 1), (4, 2), (5, 2)]
    log_steps(tmp_path, [3], 3.0, resume_step=2)  # Falling back to an earlier checkpoint.
    assert both_logs(tmp_path) == [(1, 1), (2, 1), (3, 3)]


@pytest.mark.parametrize("padding", [b"", bytes(5), bytes(100)], ids=["cut", "few zeros", "zeros"])
def test_a_half_written_tail_is_dropped(tmp_path, padding):
    log_steps(tmp_path, [1, 2], 1.0)
    for path in tmp_path.iterdir():
        path.write_bytes(path.read_bytes()[:-5] + padding)
    assert [row["step"] for row in read_metrics(tmp_path)] == [1]
    log_steps(tmp_path, [2], 2.0, resume_step=1)
    assert both_logs(tmp_path) == [(1, 1), (2, 2)]
    assert len((tmp_path / "metrics.jsonl").read_text().splitlines()) == 2


def test_a_full_disk_is_reported_and_the_logs_go_on_afterwards(tmp_path):
    log = MetricsLog(tmp_path)
    log.write(1, 0, {"loss": 1.0})
    with files_limited_to(100):
        with pytest.raises(RlappError, match="free space"):
            log.write(2, 0, {"loss": 1.0})
        log.close()
    with files_limited_to(10), pytest.raises(RlappError, match="free space"):
        MetricsLog(tmp_path, resume_step=1)
    log_steps(tmp_path, [2], 2.0, resume_step=1)
    assert both_logs(tmp_path) == [(1, 1), (2, 2)]


def test_reading_a_folder_without_logs(tmp_path):
    with pytest.raises(UsageError, match="folder of a run"):
        read_metrics(tmp_path)
