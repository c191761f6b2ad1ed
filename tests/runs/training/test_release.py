import subprocess
import sys
import threading

import pytest

from rlapp.runs.training import release

PROGRAM = """
import ctypes, sys
import rlapp

class Usage(ctypes.Structure):
    _fields_ = [(name, ctypes.c_size_t) for name in "a b c d mapped e f in_use g h".split()]

usage = ctypes.CDLL(None).mallinfo2
usage.restype = Usage
for run in range(3):
    settings = {"eval.episodes": 1, "ppo.clip_range": 0.1 * (run + 1), "ppo.epochs": 1}
    rlapp.train("cartpole", steps=1, run_dir=str(run), settings=settings)
    if run == 0:
        policy = rlapp.load("0")
    assert policy.act([0, 0, 0, 0]) in (0, 1)  # A compiled function outlives the release.
    print(usage().in_use + usage().mapped)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it asks glibc for the bytes in use")
def test_a_run_leaves_little_behind(tmp_path):
    printed = subprocess.check_output([sys.executable, "-c", PROGRAM], cwd=tmp_path, text=True)
    _, second, third = map(int, printed.split())
    assert third - second < 8e6  # Graphs, XLA's programs and ops' tracebacks are each more.


def test_nothing_is_dropped_under_a_thread_that_may_be_running_it(monkeypatch):
    monkeypatch.setattr(release, "_MAY_RUN_XLA", {__name__.partition(".")[0]})
    started, done = threading.Event(), threading.Event()
    thread = threading.Thread(target=lambda: (started.set(), done.wait()), daemon=True)
    assert not release._another_thread_may_run_xla()
    thread.start()
    started.wait()
    assert release._another_thread_may_run_xla()
    done.set()
