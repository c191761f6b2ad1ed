"""Waits for every worker of a cluster, and passes a message from each to all.

TensorFlow's own wait has no limit, holds Python's lock and does not say who is missing. So before
it begins, each worker reports to the chief's port, and once all have, the chief answers.
"""

import contextlib
import json
import socket
import time
from typing import Any

from rlapp.errors import UsageError
from rlapp.runs.distributed.cluster import Cluster, ClusterError

_RETRY_SECONDS = 0.1
_LONGEST_LINE = 2**22


def gather(cluster: Cluster, timeout: float, message: Any) -> list[Any]:
    """Every worker's JSON `message`, the chief's first."""
    deadline = time.monotonic() + timeout
    with _listen(cluster.addresses[cluster.worker]) as server:  # Also shows that the port is free.
        if cluster.worker == 0:
            missing, messages = _call_the_roll(server, cluster, deadline, message)
        else:
            missing, messages = _report(cluster, deadline, message)
    if missing:
        raise ClusterError(
            f"Not every worker arrived within {timeout:g} s (cluster_timeout): no word from "
            f"{missing}. Start one for each address in TF_CONFIG, and let them reach those ports."
        )
    return messages


def _call_the_roll(
    server: socket.socket, cluster: Cluster, deadline: float, message: Any
) -> tuple[str, list[Any]]:
    """Who is missing, or else the messages."""
    absent, heard = list(cluster.addresses[1:]), {cluster.addresses[0]: message}
    with contextlib.ExitStack() as open_connections:
        present = []
        while absent and time.monotonic() < deadline:
            with contextlib.suppress(OSError, ValueError, TypeError):  # Whatever is no worker.
                server.settimeout(_left(deadline))
                connection = open_connections.enter_context(server.accept()[0])
                connection.settimeout(min(_left(deadline), 5.0))
                address, said = _receive(connection)
                absent.remove(address)
                heard[address] = said
                present.append(connection)
        server.close()  # Before the others go on and look for TensorFlow there.
        messages = [heard.get(address) for address in cluster.addresses]
        for connection in () if absent else present:
            with contextlib.suppress(OSError):
                _send(connection, messages)
    return ", ".join(absent), messages


def _report(cluster: Cluster, deadline: float, message: Any) -> tuple[str, list[Any]]:
    """Who is missing, or else the messages."""
    missing = f"the chief, {cluster.addresses[0]}"
    while time.monotonic() < deadline:
        with (
            contextlib.suppress(OSError, ValueError),
            socket.create_connection(_split(cluster.addresses[0]), _left(deadline)) as chief,
        ):
            missing = "a worker that the chief names"
            _send(chief, [cluster.addresses[cluster.worker], message])
            answer = _receive(chief)
            if isinstance(answer, list) and len(answer) == len(cluster.addresses):
                return "", answer
        time.sleep(_RETRY_SECONDS)
    return missing, []


def _send(connection: socket.socket, value: Any) -> None:
    connection.sendall(f"{json.dumps(value)}\n".encode())


def _receive(connection: socket.socket) -> Any:
    with connection.makefile("rb") as lines:
        return json.loads(lines.readline(_LONGEST_LINE))


def _listen(address: str) -> socket.socket:
    port = _split(address)[1]
    try:
        if socket.has_dualstack_ipv6():
            return socket.create_server(("", port), family=socket.AF_INET6, dualstack_ipv6=True)
        return socket.create_server(("", port))
    except OSError as error:
        raise UsageError(
            f"TF_CONFIG gives this worker {address}, but it cannot open that port "
            f"({error.strerror}). Choose another, or stop what uses it."
        ) from None


def _split(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    return host.strip("[]"), int(port)


def _left(deadline: float) -> float:
    return max(deadline - time.monotonic(), 0.01)
