"""Two real workers on 127.0.0.1."""

import json
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

import rlapp
from rlapp.runs.distributed.cluster import Cluster, read_cluster
from rlapp.runs.storage.lookup import find_checkpoint
from rlapp.runs.storage.metrics import read_metrics
from rlapp.runs.training.agreement import agree_on_devices
from tests.learners import make_config, small_settings
from tests.processes import finish, flags, start, wait_for_checkpoint

QUICK = {"eval__episodes": 1, "eval__max_episode_steps": 20}


def tf_configs():
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        cluster = {"worker": [f"127.0.0.1:{s.getsockname()[1]}" for s in (a, b)]}
    tasks = ({"type": "worker", "index": index} for index in range(2))
    return [{"TF_CONFIG": json.dumps({"cluster": cluster, "task": task})} for task in tasks]


@pytest.fixture
def launch():
    """Starts a worker for each list of arguments, and leaves none running."""
    started = []

    def run(*commands):
        pairs = zip(commands, tf_configs(), strict=False)
        started.extend(workers := [start("train", *c, "--json", env=env) for c, env in pairs])
        return workers

    yield run
    for process in started:
        process.kill()


@pytest.mark.slow_except("reinforce")
@pytest.mark.parametrize(("agent", "how"), [("reinforce", "copy"), ("muzero", "auto")])
def test_workers_end_with_the_weights_of_two_local_replicas(launch, tmp_path, agent, how):
    settings = small_settings(agent, steps=1280, all_reduce=how, **QUICK)
    command = ["CartPole-v1", *flags(settings), "--run-dir", tmp_path / "shared"]
    (chief, said), (other, _) = map(finish, launch(command, command))
    assert "Joining the cluster" in said
    local = rlapp.train(
        "CartPole-v1", run_dir=tmp_path / "local", settings=settings | {"replicas": 2}
    )
    assert chief["weights_sha256"] == other["weights_sha256"] == local.weights_sha256
    assert chief["steps"] == other["steps"] == 1280
    assert rlapp.train(resume=tmp_path / "shared", steps=1408).steps == 1408  # On one machine.


@pytest.mark.slow
def test_a_killed_worker_ends_the_other_and_the_run_resumes(launch, tmp_path):
    settings = small_settings("ppo", steps=25_600, checkpoint__every=1280, log__every=256, **QUICK)
    folders = [tmp_path / "chief", tmp_path / "elsewhere"]
    command = [
        "CartPole-v1",
        *flags(settings | {"cluster_timeout": 20, "xla": "auto"}),
        "--run-dir",
    ]
    chief, other = launch(*([*command, folder] for folder in folders))
    wait_for_checkpoint(chief, folders[0])
    other.kill()
    _, said = finish(chief, 1)
    assert "Another worker of the cluster has died" in said
    assert "Traceback" not in said
    saved = find_checkpoint(folders[0], last=True, verify=True).steps

    chief, other = launch(*(["--resume", folder] for folder in folders))
    wait_for_checkpoint(chief, folders[0], beyond=saved)
    other.send_signal(signal.SIGTERM)  # One worker's signal stops them all.
    first, second = (finish(worker, 128 + signal.SIGTERM)[0] for worker in (chief, other))
    assert first["weights_sha256"] == second["weights_sha256"]
    assert saved < first["steps"] == find_checkpoint(folders[0], last=True).steps
    logged = [row["step"] for row in read_metrics(folders[0])]
    assert logged == list(range(256, logged[-1] + 1, 256))
    assert not folders[1].exists()


def test_workers_whose_configs_differ_are_refused_by_name(launch, tmp_path):
    command = ["CartPole-v1", "--run-dir", tmp_path / "run"]
    for worker in launch(command, [*command, "--set", "ppo.gamma=0.5", "--set", "threads=2"]):
        assert "Worker 1 and the chief differ in ppo.gamma." in finish(worker, 2)[1]
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("present", "missing"), [(0, r"127\.0\.0\.1:\d+\."), (1, "the chief")])
def test_a_worker_that_never_arrives_is_named(monkeypatch, tmp_path, present, missing):
    monkeypatch.setenv("TF_CONFIG", tf_configs()[present]["TF_CONFIG"])
    with pytest.raises(rlapp.RlappError, match=rf"within 0\.3 s.*no word from {missing}"):
        rlapp.train("cartpole", run_dir=tmp_path, settings={"cluster_timeout": 0.3})
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("gpus", "replicas", "refusal"),
    [
        ((1, 0), 1, "with and without GPUs. With: {0}. Without: {1}."),
        ((0, 2), 1, "With: {1}. Without: {0}."),
        ((2, 1), 2, "{1} has 1"),
        ((2, 4), 2, None),
        ((0, 0), 1, None),
    ],
)
def test_every_worker_refuses_unlike_devices_by_name(gpus, replicas, refusal):
    addresses = tuple(json.loads(tf_configs()[0]["TF_CONFIG"])["cluster"]["worker"])
    config = make_config(replicas=replicas)
    with ThreadPoolExecutor(2) as threads:
        verdicts = [
            threads.submit(agree_on_devices, Cluster(addresses, worker), config, count)
            for worker, count in enumerate(gpus)
        ]
    for error in (verdict.exception() for verdict in verdicts):
        assert error is None if refusal is None else refusal.format(*addresses) in str(error)


PAIR = {"worker": ["127.0.0.1:1", "127.0.0.1:2"]}


@pytest.mark.parametrize(
    ("described", "fault"),
    [
        ("{'cluster'", "not JSON"),
        ([1], 'no "cluster"'),
        ({"cluster": {"ps": ["127.0.0.1:1"]}}, '"ps"'),
        ({"cluster": {"worker": "127.0.0.1:1"}}, r"cluster\.worker"),
        ({"cluster": {"worker": ["127.0.0.1"]}}, "host:port"),
        ({"cluster": {"worker": ["127.0.0.1:1"] * 2}}, "twice"),
        ({"cluster": PAIR}, r"task\.type"),
        ({"cluster": PAIR, "task": {"type": "worker", "index": 2}}, r"task\.index is 2"),
    ],
)
def test_a_malformed_tf_config_is_refused(monkeypatch, described, fault):
    monkeypatch.setenv(
        "TF_CONFIG", described if isinstance(described, str) else json.dumps(described)
    )
    with pytest.raises(rlapp.UsageError, match=f"TF_CONFIG is malformed.*{fault}"):
        rlapp.train("cartpole")


def test_a_chief_comes_before_the_workers(monkeypatch):
    described = {
        "cluster": PAIR | {"chief": ["127.0.0.1:3"]},
        "task": {"type": "worker", "index": 0},
    }
    monkeypatch.setenv("TF_CONFIG", json.dumps(described))
    assert read_cluster() == Cluster(("127.0.0.1:3", *PAIR["worker"]), 1)
