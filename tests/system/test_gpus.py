"""Choosing and hiding GPUs, against a TensorFlow that is made to list one."""

import subprocess
import sys

import pytest
import tensorflow as tf

import rlapp
from rlapp.system import gpus
from tests.processes import ROOT

STORED = ROOT / "tests" / "fixtures" / "format-1" / "muzero"


@pytest.fixture
def visible(monkeypatch):
    devices = ["a GPU"]
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: devices)
    monkeypatch.setattr(tf.config, "set_visible_devices", lambda kept, kind: devices.clear())
    return devices


def test_a_users_own_process_keeps_its_gpus(visible):
    assert [gpus.device_kind(name) for name in ("cpu", "auto", "gpu")] == ["CPU", "GPU", "GPU"]
    assert rlapp.load(STORED, device="cpu").device == "/CPU:0"
    assert visible


def test_each_command_hides_them_before_tensorflow_runs(tmp_path):
    commands = [
        "train cartpole",
        f"eval --checkpoint {STORED}",
        f"watch --checkpoint {STORED} --video a.mp4",
        f"play --checkpoint {STORED}",
        f"export --checkpoint {STORED} --format saved_model -o model",
    ]
    program = """if True:
        import os, sys
        from rlapp.cli.main import run
        from rlapp.system import tf_import

        tf = tf_import.import_tensorflow()
        def report(devices, kind):
            tf.config.threading.set_inter_op_parallelism_threads(77)  # Raises once it runs.
            print(sys.argv[1], devices, kind, file=sys.stderr, flush=True)
            os._exit(0)
        tf.config.set_visible_devices = report
        for command in sys.argv[1:]:  # One import serves them all.
            if not os.fork():
                sys.argv[1:] = *command.split(), "--device", "cpu"
                run()
            os.wait()
    """
    arguments = [sys.executable, "-c", program, *commands]
    done = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True)
    assert done.stderr.splitlines() == [f"{x.split()[0]} [] GPU" for x in commands]


@pytest.mark.skipif(bool(tf.config.list_physical_devices("GPU")), reason="there is a GPU")
@pytest.mark.parametrize(("device", "cause"), [("gpu", "sees no GPU"), ("tpu", "should be 'auto'")])
def test_a_device_that_cannot_be_had_is_refused(device, cause):
    with pytest.raises(rlapp.UsageError, match=cause):
        rlapp.load(STORED, device=device)


@pytest.mark.parametrize("allowed", [False, True])
def test_tf32_holds_for_the_run_and_no_longer(allowed, tmp_path):
    is_on, seen = tf.config.experimental.tensor_float_32_execution_enabled, []

    class Look(rlapp.Callback):
        def on_end(self, run, result):
            seen.append(is_on())

    settings = {"tf32": allowed, "stop.seconds": 1e-6, "xla": "never"}
    rlapp.train("cartpole", run_dir=tmp_path, settings=settings, callbacks=[Look()])
    assert (seen, is_on()) == ([allowed], True)
