"""Windows is imitated here as Python's documentation describes it."""

import ast
import os
import socket
import subprocess
import sys
import threading
import types

import psutil

from rlapp.envs.make.builder import EnvBuilder
from rlapp.envs.vector import handles
from rlapp.system import processes
from tests.processes import ROOT

WINDOWS = types.SimpleNamespace(platform="win32")


def test_a_detached_child_is_outside_the_terminals_process_group():
    program = "import os; print(os.getpgrp())"
    with processes.start_detached([sys.executable, "-c", program], stdout=subprocess.PIPE) as child:
        assert int(child.stdout.read()) == child.pid != os.getpgrp()


def test_on_windows_a_detached_child_gets_a_process_group_of_its_own(monkeypatch):
    monkeypatch.setattr(processes, "sys", WINDOWS)
    windows = types.SimpleNamespace(CREATE_NEW_PROCESS_GROUP=512, Popen=lambda _, **asked: asked)
    monkeypatch.setattr(processes, "subprocess", windows)
    assert processes.start_detached(["ffmpeg"], cwd="a") == {"cwd": "a", "creationflags": 512}


def test_every_lasting_child_is_started_detached():
    starters = {
        path.name
        for folder in ("rlapp", "envs", "agents")
        for path in (ROOT / folder).rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Call) and ast.unparse(node.func).endswith("Popen")
    }
    assert starters == {"processes.py"}


def test_a_taken_stdin_is_hidden_from_children_and_its_closing_is_noticed():
    program = """if True:
        import subprocess, threading
        from rlapp.system.processes import take_stdin, when_closed
        closed = threading.Event()
        when_closed(take_stdin(), closed.set)
        subprocess.run(["cat"], timeout=30)  # It would wait for ever on the parent's pipe.
        print(closed.is_set(), flush=True)
        print(closed.wait(30))
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as child:
        assert child.stdout.readline() == "False\n"
        assert child.communicate(timeout=30)[0] == "True\n"


def test_on_windows_a_pipe_is_polled_and_never_read(monkeypatch):
    peeks, closed = [], threading.Event()

    def peek(handle):
        peeks.append(handle)
        if len(peeks) == 3:
            raise BrokenPipeError

    monkeypatch.setattr(processes, "sys", WINDOWS)
    monkeypatch.setitem(sys.modules, "_winapi", types.SimpleNamespace(PeekNamedPipe=peek))
    monkeypatch.setitem(sys.modules, "msvcrt", types.SimpleNamespace(get_osfhandle=str))
    processes.when_closed(-7, closed.set)  # Reading this descriptor would raise.
    assert closed.wait(30)
    assert peeks == ["-7"] * 3


def test_on_windows_the_socket_goes_to_the_worker_and_not_to_its_launcher(tmp_path, monkeypatch):
    launcher = tmp_path / "python"
    launcher.write_text(f'#!/bin/sh\n"{sys.executable}" "$@"\nexit $?\n')
    launcher.chmod(0o755)
    shared = []

    def share(self, pid):
        shared.append(psutil.Process(pid).ppid())
        return b"handle"

    monkeypatch.setattr(socket.socket, "share", share, raising=False)
    windows = types.SimpleNamespace(platform="win32", executable=str(launcher), path=sys.path)
    monkeypatch.setattr(handles, "sys", windows)
    worker = handles.WorkerHandle(EnvBuilder("CartPole-v1"), timeout=30)
    monkeypatch.undo()
    worker.hang_up()
    worker.end()
    assert shared == [worker._process.pid]
