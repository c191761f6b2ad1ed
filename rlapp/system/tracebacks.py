"""Tracebacks that show only the user's own code."""

import traceback

_PLUMBING = (
    "importlib",
    "rlapp.core",
    "rlapp.system",
    "rlapp.runs.evaluation.baselines",
    "rlapp.envs",
    "rlapp.policy",
    "rlapp.spaces",
    "tensorflow.",
    "jax._src",
    "gymnasium.core",
    "gymnasium.envs.registration",
    "gymnasium.wrappers.common",
)


def user_traceback(error: BaseException) -> str:
    """The traceback of `error`, without the frames that only lead to the user's code."""
    report = traceback.TracebackException.from_exception(error)
    frames = traceback.walk_tb(error.__traceback__)
    modules = (frame.f_globals.get("__name__", "") for frame, _ in frames)
    report.stack[:] = [
        summary
        for summary, module in zip(report.stack, modules, strict=False)
        if not module.startswith(_PLUMBING)
    ]
    return "".join(report.format()).rstrip()
