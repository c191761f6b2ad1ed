from . import parts as parts
from .core.symmetries import Symmetry as Symmetry
from .envs.compiled.environment import CompiledEnv as CompiledEnv
from .envs.compiled.environment import Step as Step
from .errors import CheckpointError as CheckpointError
from .errors import EnvError as EnvError
from .errors import RlappError as RlappError
from .errors import UsageError as UsageError
from .policy.explanation import Explanation as Explanation
from .runs.agent_checks.suite import check_agent as check_agent
from .runs.datasets.estimate import LogEstimate as LogEstimate
from .runs.datasets.judging import estimate as estimate
from .runs.diagnosis.diagnose import diagnose as diagnose
from .runs.diagnosis.report import Diagnosis as Diagnosis
from .runs.diagnosis.report import Finding as Finding
from .runs.evaluation.evaluate import evaluate as evaluate
from .runs.evaluation.report import Comparison as Comparison
from .runs.evaluation.report import EvalReport as EvalReport
from .runs.policy import Policy as Policy
from .runs.policy import load as load
from .runs.report.page import report as report
from .runs.studies.figure import plot as plot
from .runs.training.callbacks import Callback as Callback
from .runs.training.callbacks import RunState as RunState
from .runs.training.callbacks import TrainResult as TrainResult
from .runs.training.launch import train as train

__version__: str
