"""Real processes, real SIGKILL. They fork from a small server that has no TensorFlow."""

import multiprocessing
import os
import random
import signal
import sys
import time

import pytest

from rlapp.configs.loader import with_overrides
from rlapp.errors import UsageError
from rlapp.runs.storage.lookup import find_checkpoint
from rlapp.runs.storage.run_folder import RunFolder
from tests.runs.storage.samples import CONFIG, names, snapshot

KEEP_ONE = with_overrides(CONFIG, {"checkpoint.keep": 1})


@pytest.fixture
def start():
    """Runs `target(path, pipe, ...)`, and gives the process and the other end of its pipe."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])
    processes = []

    def start(target, path, *arguments):
        ours, theirs = context.Pipe()
        processes.append(context.Process(target=target, args=(path, theirs, *arguments)))
        processes[-1].start()
        theirs.close()
        return processes[-1], ours

    yield start
    for process in processes:
        process.kill()
        process.join()


def new_run(path):
    with RunFolder.create(KEEP_ONE, path) as run:
        run.save(snapshot(1, 1.0, config=KEEP_ONE))
    return path


def resumed_fill(path):
    """What the run would resume from, after checking that it is whole and tidy."""
    seen = find_checkpoint(path, last=True, verify=True).progress["fill"]
    with RunFolder.open(path) as run:
        checkpoint = run.newest_intact()
    assert all(name.removeprefix("step-").isdecimal() for name in names(path / "checkpoints"))
    assert checkpoint.weights()["networks/actor/kernel"][0, 0] == seen
    assert checkpoint.training()["replay"][0] == seen
    return seen


def save_and_die(path, pipe, steps, operations):
    """Is killed just before its n-th file operation."""

    def count(event, _):
        nonlocal operations
        if event in ("open", "os.rename", "os.remove", "os.rmdir", "os.mkdir"):
            operations -= 1
            if operations < 0:
                os.kill(os.getpid(), signal.SIGKILL)

    run = RunFolder.open(path)
    run.save(snapshot(1, 1.0, config=KEEP_ONE))
    sys.addaudithook(count)
    run.save(snapshot(steps, 2.0, fill=2, config=KEEP_ONE))
    os._exit(0)


def save_forever(path, pipe):
    run = RunFolder.open(path)
    fill = run.newest_intact().progress["fill"]
    while True:
        fill += 1
        run.save(snapshot(fill // 2 + 1, float(fill), fill, config=KEEP_ONE))  # Each step twice.
        pipe.send(fill)


def hold_with_a_child(path, pipe):
    with RunFolder.open(path):
        if os.fork() == 0:
            pipe.send("both are running")
            pipe.send(pipe.recv())
            os._exit(0)
        signal.pause()


@pytest.mark.parametrize("steps", [1, 2], ids=["replacing", "adding and pruning"])
def test_a_kill_before_any_file_operation_loses_nothing(start, tmp_path, steps):
    fills = []
    for operations in range(200):
        path = new_run(tmp_path / str(operations))
        process, _ = start(save_and_die, path, steps, operations)
        process.join()
        fills.append(resumed_fill(path))
        if process.exitcode != -signal.SIGKILL:
            break
    assert process.exitcode == 0
    assert fills == sorted(fills)
    assert fills.count(1) > 5
    assert fills.count(2) > 5


def test_a_kill_at_a_random_moment_loses_no_finished_save(start, tmp_path):
    path = new_run(tmp_path / "run")
    delays = random.Random(0)
    for _ in range(15):
        process, pipe = start(save_forever, path)
        saved = pipe.recv()
        time.sleep(delays.uniform(0, 0.02))
        process.kill()
        process.join()
        assert resumed_fill(path) >= saved


def test_a_live_run_can_be_read_while_it_prunes(start, tmp_path):
    path = new_run(tmp_path / "run")
    _, pipe = start(save_forever, path)
    saved = 0
    while saved < 150:
        while pipe.poll():
            saved = pipe.recv()
        for last in (False, True):
            checkpoint = find_checkpoint(path, last, verify=True)
            fill = checkpoint.weights()["networks/actor/kernel"][0, 0]
            assert fill == checkpoint.progress["fill"]


def test_the_lock_dies_with_its_process_though_a_child_lives_on(start, tmp_path):
    path = new_run(tmp_path / "run")
    process, pipe = start(hold_with_a_child, path)
    pipe.recv()
    with pytest.raises(UsageError, match="in use"):
        RunFolder.open(path)
    process.kill()
    process.join()
    RunFolder.open(path).close()
    pipe.send("the child was alive")
    assert pipe.recv() == "the child was alive"
