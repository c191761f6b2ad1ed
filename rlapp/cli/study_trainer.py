"""`python -m rlapp.cli.study_trainer RUN_DIR` trains one run of a study.

It is `rlapp train --resume RUN_DIR --json`, which saves and exits when its standard input closes.
The study holds the other end, so however the study ends, SIGKILL included, its trainers follow.

Without a folder, it imports TensorFlow once, and forks a trainer for each run that it is sent.
"""

import os
import signal
import sys
import threading
import time
from pathlib import Path

import numpy as np

from rlapp.cli import main as program
from rlapp.runs.studies.own_files import file_lock
from rlapp.system.processes import take_stdin, when_closed
from rlapp.system.tf_import import ImportedTooEarly, import_ahead
from rlapp.system.warm_start import serve

_SECONDS_TO_SAVE = 120


def _stop_with_the_study() -> None:
    if hasattr(signal, "pthread_kill"):  # Aimed at the main thread, it also ends a wait there.
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)
    else:
        signal.raise_signal(signal.SIGTERM)
    time.sleep(_SECONDS_TO_SAVE)
    os._exit(128 + signal.SIGTERM)


def _score(run_dir: str) -> None:
    # Only now, as the command has to set TensorFlow up before anything imports it.
    from rlapp.runs.studies.fresh_score import note_fresh_score

    note_fresh_score(Path(run_dir))


def main(run_dir: str) -> None:
    lifeline, output = take_stdin(), os.dup(1)
    when_closed(lifeline, _stop_with_the_study)
    environment, folder = dict(os.environ), Path.cwd()
    try:
        # A killed study's trainer may still be saving here: wait, where `train` would refuse.
        with file_lock(Path(run_dir, ".study.lock")):
            sys.argv = ["rlapp", "train", f"--resume={run_dir}", "--json"]
            program.main.result_callback()(lambda _: _score(run_dir))
            program.run()
    except ImportedTooEarly:  # It would not train as it does alone, so it starts from nothing.
        os.dup2(lifeline, 0)
        os.dup2(output, 1)
        os.chdir(folder)
        os.execve(sys.executable, [*sys.orig_argv, run_dir], environment)


def _forked_run() -> str:
    import_ahead("rlapp.runs.training.assembly", "rlapp.runs.training.launch")
    run_dir = serve()
    np.random.seed()
    return run_dir


if __name__ == "__main__":
    main(sys.argv[1] if sys.argv[1:] else _forked_run())
