"""Reads TF_CONFIG, the description of a cluster. Needs no TensorFlow."""

import json
import os
import re
from dataclasses import dataclass

from rlapp.errors import RlappError, UsageError

_EXAMPLE = (
    '{"cluster": {"worker": ["host1:2222", "host2:2222"]}, "task": {"type": "worker", "index": 0}}'
)
_ADDRESS = re.compile(r"\S+:(\d{1,5})")


class ClusterError(RlappError):
    """Another worker died, hung or never arrived."""


@dataclass(frozen=True)
class Cluster:
    addresses: tuple[str, ...]  # The chief's first.
    worker: int  # This process's place among them.


def read_cluster() -> Cluster | None:
    """The cluster that TF_CONFIG describes, or None if it names no other worker."""
    text = os.environ.get("TF_CONFIG", "").strip()
    if not text:
        return None
    try:
        described = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise _malformed(f"it is not JSON ({error})") from None
    if described == {}:
        return None
    jobs = described.get("cluster") if isinstance(described, dict) else None
    if not isinstance(jobs, dict) or not jobs:
        raise _malformed('it has no "cluster" table')
    for job, listed in jobs.items():
        if job not in ("chief", "worker"):
            raise _malformed(f'its job "{job}" is neither "chief" nor "worker"')
        if not isinstance(listed, list) or not listed or (job == "chief" and len(listed) > 1):
            wanted = "one address" if job == "chief" else "addresses"
            raise _malformed(f"cluster.{job} is not a list of {wanted}")
    chief = jobs.get("chief", [])
    addresses = (*chief, *jobs.get("worker", []))
    for address in addresses:
        match = _ADDRESS.fullmatch(address) if isinstance(address, str) else None
        if not match or not 0 < int(match[1]) < 2**16:
            raise _malformed(f"the address {address!r} is not host:port")
        if addresses.count(address) > 1:
            raise _malformed(f"it lists {address} twice")
    task = described.get("task")
    if not isinstance(task, dict) or task.get("type") not in list(jobs):
        raise _malformed(f"task.type is not one of its jobs ({', '.join(jobs)})")
    job, index = task["type"], task.get("index")
    if type(index) is not int or not 0 <= index < len(jobs[job]):
        raise _malformed(f"task.index is {index!r}, not a number from 0 to {len(jobs[job]) - 1}")
    if len(addresses) == 1:
        return None
    return Cluster(addresses, index if job == "chief" else index + len(chief))


def _malformed(fault: str) -> UsageError:
    return UsageError(
        f"TF_CONFIG is malformed: {fault}. Unset it to train alone, or write it as\n  {_EXAMPLE}"
    )
