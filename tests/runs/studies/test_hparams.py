import subprocess
import sys
from pathlib import Path

import pytest

from rlapp.runs.storage.metrics import MetricsLog
from tests.runs.studies.hparams_tab import read_tab

pytestmark = pytest.mark.usefixtures("fake_trainer")
SWEEP = "sweep cartpole --agent ppo --steps 1000 --set ppo.learning_rate=1e-3 --jobs 3 --run-dir s"


def test_each_run_is_a_row_and_a_mended_one_is_no_longer_failed(rlapp):
    line = f"{SWEEP} --seeds 2 --grid ppo.learning_rate=1e-4 --env-kwarg fail_seed=1"
    rlapp(line, status=1)
    done, failed = (row for _, row in sorted(read_tab("s").items()))
    shared = {"env": "CartPole-v1", "agent": "ppo", "ppo.learning_rate": 1e-4}
    success = shared | {"status": "completed", "session": "STATUS_SUCCESS"}
    assert done == success | {"seed": 0, "comparison/score": 80}
    assert failed == shared | {"seed": 1, "status": "failed", "session": "STATUS_FAILURE"}

    (folder,) = Path("s").glob("*/seed-1")
    MetricsLog(folder, resume_step=0).close()  # As a real trainer does, when it is tried again.
    (folder / "mended").touch()
    rlapp(line)
    assert read_tab(folder.parent)["seed-1"] == success | {"seed": 1, "comparison/score": 81}


def test_a_row_outlasts_resuming_its_run_from_an_earlier_step(rlapp):
    rlapp(f"{SWEEP} --seeds 1")
    before = read_tab("s")
    MetricsLog("s/ppo/seed-0", resume_step=0).close()
    assert read_tab("s") == before != {}


def test_a_column_holds_numbers_or_text_and_never_both(rlapp):
    rlapp(
        f"{SWEEP} --seeds 1 --grid env_kwargs.x=1,a --grid network.hidden=[8,8] --grid Num_Envs=1k"
    )
    rows = read_tab("s").values()
    assert {(row["env_kwargs.x"], row["network.hidden"], row["num_envs"]) for row in rows} == {
        ("1", "[8,8]", 1000),
        ("a", "[8,8]", 1000),
    }


def test_writing_a_row_imports_no_tensorflow(tmp_path):
    program = (
        "import sys, pathlib; from rlapp.runs.studies.hparams import events; "
        "events.write_hparams(pathlib.Path(), {'a': 1}, False, 0, {}); "
        "sys.exit('tensorflow' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    assert read_tab(tmp_path)["."]["a"] == 1
