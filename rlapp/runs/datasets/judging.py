"""`rlapp.estimate`: opens a policy and a log, and judges the one by the other."""

from pathlib import Path

from rlapp.errors import UsageError
from rlapp.runs.datasets.estimate import LogEstimate
from rlapp.runs.datasets.reading import read_dataset
from rlapp.runs.policy import Policy, load
from rlapp.system.tf_import import import_tensorflow


def estimate(
    policy: Policy | str | Path,
    dataset: str | Path | None = None,
    *,
    seed: int = 0,
    stochastic: bool | None = None,
) -> LogEstimate:
    """A policy's mean episode return, estimated from a log alone by fitted Q evaluation.

    Args:
        policy: A policy, or the path of a run folder or checkpoint.
        dataset: A Minari dataset's folder or id. By default, the one that the run learned from.
        seed: Decides the fits.
        stochastic: Sample actions, or take the likeliest. By default, as its run found best.
    """
    policy = policy if isinstance(policy, Policy) else load(policy)
    if not (dataset := dataset or policy.config.dataset):
        raise UsageError("This run learned from no dataset. Name the one to judge it by.")
    data = read_dataset(str(dataset), policy.config, policy.description)
    import_tensorflow()
    from rlapp.runs.datasets.fitted_q import estimate_return

    return estimate_return(policy, data, policy.samples(stochastic), seed, lambda: None)
