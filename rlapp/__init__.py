"""Reinforcement learning at compiled speed, on any Gymnasium environment.

The names in `__all__` are the public interface. So is `rlapp.parts`, for writing agents. Every
other module of the package is internal.
"""

import importlib
from typing import TYPE_CHECKING, Any

from rlapp.errors import CheckpointError, EnvError, RlappError, UsageError
from rlapp.version import __version__ as __version__

if TYPE_CHECKING:
    from rlapp.core.known_rules import Symmetry
    from rlapp.envs.compiled.environment import CompiledEnv, Step
    from rlapp.policy.explanation import Explanation
    from rlapp.runs.agent_checks.suite import check_agent
    from rlapp.runs.diagnosis.diagnose import diagnose
    from rlapp.runs.diagnosis.report import Diagnosis, Finding
    from rlapp.runs.evaluation.evaluate import evaluate
    from rlapp.runs.evaluation.report import Comparison, EvalReport
    from rlapp.runs.policy import Policy, load
    from rlapp.runs.studies.figure import plot
    from rlapp.runs.training.callbacks import Callback, RunState, TrainResult
    from rlapp.runs.training.launch import train

__all__ = [
    "Callback",
    "CheckpointError",
    "Comparison",
    "CompiledEnv",
    "Diagnosis",
    "EnvError",
    "EvalReport",
    "Explanation",
    "Finding",
    "Policy",
    "RlappError",
    "RunState",
    "Step",
    "Symmetry",
    "TrainResult",
    "UsageError",
    "check_agent",
    "diagnose",
    "evaluate",
    "load",
    "plot",
    "train",
]

# Imported on first use, so that `rlapp --help` and environment workers start quickly.
_HOMES = {
    "Callback": "training.callbacks",
    "Comparison": "evaluation.report",
    "Diagnosis": "diagnosis.report",
    "EvalReport": "evaluation.report",
    "Explanation": "explanation",
    "Finding": "diagnosis.report",
    "Policy": "policy",
    "RunState": "training.callbacks",
    "TrainResult": "training.callbacks",
    "check_agent": "agent_checks.suite",
    "diagnose": "diagnosis.diagnose",
    "evaluate": "evaluation.evaluate",
    "load": "policy",
    "plot": "studies.figure",
    "train": "training.launch",
}


def __getattr__(name: str) -> Any:
    if name == "parts":
        return importlib.import_module("rlapp.parts")
    if name in ("CompiledEnv", "Step", "Symmetry"):
        importlib.import_module("rlapp.system.tf_import").import_tensorflow()
        return getattr(importlib.import_module("rlapp.envs.compiled.environment"), name)
    if name not in _HOMES:
        raise AttributeError(f"module 'rlapp' has no attribute {name!r}")
    return getattr(importlib.import_module(f"rlapp.runs.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
