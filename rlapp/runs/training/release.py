"""Gives back a finished run's memory, for programs that train many times."""

import gc
import sys
import threading
import traceback

_MAY_RUN_XLA = {"tensorflow", "keras", "rlapp", "__main__"}


def release_memory() -> None:
    gc.collect()  # A learner and its graphs hold each other, and with them the replay.
    if "rlapp.core.tensorflow_private" in sys.modules and not _another_thread_may_run_xla():
        from rlapp.core.tensorflow_private import drop_xla_programs

        drop_xla_programs()


def _another_thread_may_run_xla() -> bool:
    stacks = sys._current_frames()
    del stacks[threading.get_ident()]
    return any(
        frame.f_globals.get("__name__", "").partition(".")[0] in _MAY_RUN_XLA
        for top in stacks.values()
        for frame, _ in traceback.walk_stack(top)
    )
