"""What the workers of a cluster settle before TensorFlow joins them, where it would only hang."""

import logging

from rlapp.configs.loader import config_from_dict, differences, with_overrides
from rlapp.configs.schema import Config
from rlapp.errors import UsageError
from rlapp.runs.distributed.cluster import Cluster
from rlapp.runs.distributed.roll_call import gather
from rlapp.runs.training.plan import MACHINE_KEYS, Plan
from rlapp.runs.training.request import Request

logger = logging.getLogger(__name__)


def agree_on_plan(cluster: Cluster, plan: Plan | None, request: Request) -> Plan:
    """Refuses on every worker if any asked for another run than the chief did.

    A resuming worker may have no run folder and so no `plan`. It takes the chief's config.
    """
    place = (cluster.worker, len(cluster.addresses), "" if cluster.worker else ", the chief")
    logger.info("Joining the cluster in TF_CONFIG as worker %d of %d%s.", *place)
    own = {key: value for key, value in request.overrides.items() if key in MACHINE_KEYS}
    timeout = (plan.config if plan else config_from_dict({"env": "any", **own})).cluster_timeout
    resumes = request.resume is not None
    offer = [resumes, plan.config.as_table()] if plan and cluster.worker == 0 else None
    chief_resumes, table = gather(cluster, timeout, offer)[0]

    chiefs = config_from_dict(table, import_agent=False)
    plan = plan or Plan(with_overrides(chiefs, request.overrides))
    if plan.config.exclusive:
        raise UsageError("exclusive=true allows one instance, and a cluster has one a worker.")
    differing = [key for key in differences(chiefs, plan.config) if key not in MACHINE_KEYS]
    differing = differing if resumes == chief_resumes else ["--resume"]
    for worker, keys in enumerate(gather(cluster, timeout, differing)):
        if keys:
            raise UsageError(
                f"Worker {worker} and the chief differ in {', '.join(keys)}. "
                "Start every worker with the same command and config."
            )
    return plan


def agree_on_devices(cluster: Cluster, config: Config, gpus: int) -> None:
    """Refuses on every worker unless all, given the `gpus` that each would use, can be alike."""
    counts = dict(
        zip(cluster.addresses, gather(cluster, config.cluster_timeout, gpus), strict=True)
    )
    without = [address for address, count in counts.items() if not count]
    if without and len(without) < len(counts):
        having = ", ".join(address for address in counts if address not in without)
        raise UsageError(
            "A cluster cannot mix workers with and without GPUs. "
            f"With: {having}. Without: {', '.join(without)}. "
            "Give every worker a GPU, or start them all with --device cpu."
        )
    for address, count in counts.items():
        if config.replicas > max(count, 1):
            raise UsageError(
                f"replicas is {config.replicas}, but in a cluster each replica of a worker needs "
                f"a GPU, and {address} has {count}. On CPUs, start more workers instead."
            )
