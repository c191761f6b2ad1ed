"""TensorBoard's event files, written with its own protos and so without TensorFlow."""

import struct
import time
from pathlib import Path

import google_crc32c
import numpy as np
from google.protobuf.message import DecodeError
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.plugins.hparams import api_pb2, metadata, plugin_data_pb2, summary_v2

from rlapp.runs.storage.files import replace_file

_PATTERN = "events.out.tfevents.*.rlapp"
_HPARAMS_PATTERN = "events.out.tfevents.*.hparams"  # Resuming a run leaves this file alone.
_BINS = 30
_HEADER = struct.Struct("<QI")  # A record: length, the length's CRC, the event, the event's CRC.
_FOOTER_SIZE = 4


def next_events_path(run_dir: Path) -> Path:
    """TensorBoard reads a run's files in the order of their names, so they are numbered."""
    numbers = (path.name.split(".")[-2] for path in run_dir.glob(_PATTERN))
    last = max((int(number) for number in numbers if number.isdecimal()), default=0)
    return run_dir / _PATTERN.replace("*", f"{last + 1:06d}")


def first_record() -> bytes:
    return _record(Event(wall_time=time.time(), file_version="brain.Event:2"))


def summary_record(
    step: int, scalars: dict[str, float], histograms: dict[str, np.ndarray]
) -> bytes:
    event = Event(wall_time=time.time(), step=step)
    add = event.summary.value.add
    for tag, value in scalars.items():
        add(tag=tag, simple_value=value)
    for tag, array in histograms.items():
        values = np.asarray(array, np.float64)
        values = values[np.isfinite(values)]
        if values.size:
            add(tag=tag, histo=_histogram(values))
    return _record(event)


def write_hparams(
    run_dir: Path,
    hparams: dict[str, bool | float | str],
    failed: bool,
    step: int,
    scalars: dict[str, float],
) -> None:
    """Makes an ended run a row of the HParams tab, in place of any row that it had."""
    # With no name for its group, a run is a row of its own, named after its folder.
    start = summary_v2.hparams_pb(hparams, trial_id="")
    status = api_pb2.STATUS_FAILURE if failed else api_pb2.STATUS_SUCCESS
    ending = plugin_data_pb2.SessionEndInfo(status=status, end_time_secs=time.time())
    event = Event(wall_time=time.time(), step=step, summary=start)
    event.summary.value.add(
        tag=metadata.SESSION_END_INFO_TAG,
        tensor=metadata.NULL_TENSOR,
        metadata=metadata.create_summary_metadata(
            plugin_data_pb2.HParamsPluginData(session_end_info=ending)
        ),
    )
    # Its name sorts after the run's files so far, and before that of a later attempt.
    path = next_events_path(run_dir).with_suffix(".hparams")
    replace_file(path, first_record() + _record(event) + summary_record(step, scalars, {}))
    for earlier in set(run_dir.glob(_HPARAMS_PATTERN)) - {path}:
        earlier.unlink(missing_ok=True)


def drop_events_after(run_dir: Path, step: int) -> None:
    for path in run_dir.glob(_PATTERN):
        content = path.read_bytes()
        kept = []
        start = 0
        while start + _HEADER.size <= len(content):
            length, _ = _HEADER.unpack_from(content, start)
            end = start + _HEADER.size + length + _FOOTER_SIZE
            if not length or end > len(content):  # Cut short, or the zeros of a power failure.
                break
            try:
                event = Event.FromString(content[start + _HEADER.size : end - _FOOTER_SIZE])
            except DecodeError:
                break
            if event.step <= step:
                kept.append(content[start:end])
            start = end
        if sum(map(len, kept)) < len(content):
            replace_file(path, b"".join(kept))


def _record(event: Event) -> bytes:
    """TensorBoard's own writer takes its CRCs in Python, which is half the cost of a log row."""
    content = event.SerializeToString()
    length = struct.pack("<Q", len(content))
    return length + _masked_crc(length) + content + _masked_crc(content)


def _masked_crc(content: bytes) -> bytes:
    crc = google_crc32c.value(content)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def _histogram(values: np.ndarray) -> dict[str, object]:
    low, high = values.min(), values.max()
    # np.histogram refuses a range too narrow for its bins, so they are counted here.
    limits = np.unique(np.linspace(low, high, _BINS + 1)[1:])
    counts = np.bincount(np.searchsorted(limits[:-1], values), minlength=limits.size)
    return {
        "min": low,
        "max": high,
        "num": values.size,
        "sum": values.sum(),
        "sum_squares": np.square(values).sum(),
        "bucket_limit": limits.tolist(),
        "bucket": counts.tolist(),
    }
