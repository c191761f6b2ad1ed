"""Waits until every worker of a cluster has started.

TensorFlow's own wait has no limit, holds Python's lock and does not say who is missing. So before
it begins, each worker reports to the chief's port, and once all have, the chief answers with its
config, which a worker needs to set up its devices.
"""

import contextlib
import logging
import socket
import time

from rlapp.errors import UsageError
from rlapp.runs.training.cluster import Cluster, ClusterError

logger = logging.getLogger(__name__)

_RETRY_SECONDS = 0.1
_LONGEST_GREETING = 2**21


def wait_for_everyone(cluster: Cluster, timeout: float, greeting: str) -> str:
    """Returns the chief's `greeting`, a JSON object on one line."""
    place = (cluster.worker, len(cluster.addresses), "" if cluster.worker else ", the chief")
    logger.info("Joining the cluster in TF_CONFIG as worker %d of %d%s.", *place)
    deadline = time.monotonic() + timeout
    with _listen(cluster.addresses[cluster.worker]) as server:  # Also shows that the port is free.
        if cluster.worker == 0:
            missing = _call_the_roll(server, cluster, deadline, greeting)
        else:
            missing, greeting = _report(cluster, deadline)
    if missing:
        raise ClusterError(
            f"Not every worker arrived within {timeout:g} s (cluster_timeout): no word from "
            f"{missing}. Start one for each address in TF_CONFIG, and let them reach those ports."
        )
    return greeting


def _call_the_roll(server: socket.socket, cluster: Cluster, deadline: float, greeting: str) -> str:
    absent = {f"{address}\n".encode(): address for address in cluster.addresses[1:]}
    with contextlib.ExitStack() as open_connections:
        present = []
        while absent and time.monotonic() < deadline:
            with contextlib.suppress(OSError):
                server.settimeout(_left(deadline))
                connection = open_connections.enter_context(server.accept()[0])
                connection.settimeout(min(_left(deadline), 5.0))
                with connection.makefile("rb") as lines:
                    if absent.pop(lines.readline(300), None):
                        present.append(connection)
        server.close()  # Before the others go on and look for TensorFlow there.
        for connection in () if absent else present:
            with contextlib.suppress(OSError):
                connection.sendall(f"{greeting}\n".encode())
    return ", ".join(absent.values())


def _report(cluster: Cluster, deadline: float) -> tuple[str, str]:
    """Who is missing, or else the greeting."""
    missing = f"the chief, {cluster.addresses[0]}"
    while time.monotonic() < deadline:
        with (
            contextlib.suppress(OSError),
            socket.create_connection(_split(cluster.addresses[0]), _left(deadline)) as chief,
        ):
            missing = "a worker that the chief names"
            chief.sendall(f"{cluster.addresses[cluster.worker]}\n".encode())
            with chief.makefile("rb") as lines:
                answer = lines.readline(_LONGEST_GREETING)
            if answer.startswith(b"{") and answer.endswith(b"\n"):
                return "", answer.decode()
        time.sleep(_RETRY_SECONDS)
    return missing, ""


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
