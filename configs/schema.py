"""The settings that every run has, each with its type, range, default and line of help."""

import inspect
import re
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, TypeAdapter

from rlapp.configs.agent_settings import AgentSettings
from rlapp.configs.constraints import Constraint, parse_constraint
from rlapp.configs.fields import (
    AnyCase,
    Count,
    Fraction,
    NonNegative,
    Number,
    Positive,
    PositiveCount,
    Schedule,
    Section,
)

OptimizerName = Annotated[Literal["adam", "adamw", "sgd", "rmsprop"], AnyCase]
Auto = Annotated[Literal["auto"], AnyCase]
NO_ENV = "<no environment>"  # The `env` of a run that has only a dataset.
EARLIER = "earlier"  # As an opponent, the best checkpoint so far.
EVEN_MATCH = {"mean_return": 0.0, "win_rate": 0.5}  # The metrics that add up over matches.
METRICS = ("mean_return", "median_return", "min_return", "success_rate", "win_rate")


def _metric(value: Any) -> str:
    """A key of `info` keeps its letter case. `eval/`, as the logs have it, may lead."""
    name = str(value).strip().removeprefix("eval/")
    kind, _, key = name.partition("/")
    if name.lower() in METRICS or (key and kind.lower() in ("info", "info_sum", "info_last")):
        return f"{kind.lower()}/{key}" if key else name.lower()
    raise ValueError(f"should be {', '.join(METRICS)}, info/KEY, info_sum/KEY or info_last/KEY")


def _constraint(value: Any) -> str:
    return parse_constraint(value).text


def _flag_or_name(value: Any) -> bool | str:
    if isinstance(value, str) and re.search(r"[:/]|\.py\s*$", value):
        return value.strip()
    try:
        return TypeAdapter(bool).validate_python(value)
    except ValueError:
        raise ValueError("should be true, false, `module:Class` or `file.py:Class`") from None


class WrapperSettings(Section):
    name: str
    """A class in `gymnasium.wrappers`, one of rlapp's for Atari, or `module:callable`."""
    kwargs: dict[str, Any] = Field(default_factory=dict)
    """Its keyword arguments."""


class NetworkSettings(Section):
    hidden: Annotated[tuple[PositiveCount, ...], Field(max_length=64)] = (64, 64)
    """Widths of the dense layers."""
    activation: Annotated[Literal["tanh", "relu", "elu", "silu"], AnyCase] = "tanh"
    """Activation of the dense layers."""
    encoder: str = "auto"
    """`auto` (convolutions for images and boards), `dense`, or your own `module:function`."""
    items: str | None = None
    """Keys of the observation, between commas, whose rows are things in no order."""
    picks: Annotated[str, Field(pattern="^[^,]+$")] | None = None
    """One such key, of whose rows a `Discrete` action picks one."""
    max_items: Annotated[PositiveCount, Field(le=65_536)] = 64
    """The most things in a `Sequence`. A longer one is refused."""
    image_layout: Annotated[Literal["auto", "channels_first", "channels_last"], AnyCase] = "auto"
    """Where images and boards keep their channels; `auto` tells by the shape."""
    channels: PositiveCount = 16
    """Filters of the convolutions for boards and small images."""
    blocks: Annotated[Count, Field(le=64)] = 1
    """Residual blocks for boards and small images."""
    recurrent: bool = False
    """Give the agent a memory, a GRU. An agent that searches takes none."""
    memory_size: PositiveCount = 64
    """Width of that GRU."""
    log_std: Annotated[Number, Field(ge=-10, le=5)] = -0.7
    """First log standard deviation of continuous actions, whose bounds are scaled to 1."""


class NormalizeSettings(Section):
    observations: bool = True
    """Standardise observations by running statistics."""
    rewards: bool = True
    """Scale rewards by running statistics. Logged returns stay raw."""


class ExplorationSettings(Section):
    bonus: bool = False
    """Add a fading reward for novel observations. Logged returns stay raw."""


class SubNetworkOptimizer(Section):
    name: OptimizerName | None = None
    """Replaces `optimizer.name` for this sub-network."""
    learning_rate: NonNegative | None = None
    """Replaces the agent's learning rate for this sub-network."""
    weight_decay: NonNegative | None = None
    """Replaces `optimizer.weight_decay` for this sub-network."""


class OptimizerSettings(Section):
    name: OptimizerName = "adam"
    """The update rule."""
    weight_decay: NonNegative | None = None
    """Decoupled weight decay of kernels. Unset, it is 0.01 for `adamw` and 0 for the others."""
    momentum: Annotated[Fraction, Field(lt=1)] = 0.0
    """Momentum of `sgd` and `rmsprop`."""
    epsilon: Positive = 1e-5
    """Added to the denominator by `adam`, `adamw` and `rmsprop`."""
    max_grad_norm: NonNegative = 0.5
    """Limit on the gradient norm over all sub-networks; 0 is no limit."""
    schedule: Schedule = "linear"
    """How the learning rate falls over the run."""
    final_fraction: Fraction = 0.0
    """The last learning rate, as a share of the peak."""
    warmup_steps: Count = 0
    """Environment steps over which the learning rate rises to its peak."""
    chunks: PositiveCount = 1
    """Accumulate each gradient over this many parts of the batch, to save memory."""
    precision: Annotated[Literal["float32", "bfloat16", "float16"], AnyCase] = "float32"
    """Precision of the layers' arithmetic. Weights stay float32."""
    networks: dict[str, SubNetworkOptimizer] = Field(default_factory=dict)
    """Settings for one sub-network, as in `optimizer.networks.critic.learning_rate`."""


class PruningSettings(Section):
    sparsity: Annotated[Fraction, Field(lt=1)] = 0.0
    """Share of each kernel that ends at zero; 0 is off."""
    start: Fraction = 0.2
    """Share of the run after which pruning starts."""
    end: Fraction = 0.7
    """Share of the run by which the sparsity is reached."""


class CloningSettings(Section):
    updates: Count | Auto = "auto"
    """Gradient steps on the demonstrations; `auto` is twenty passes, and at least 2,000."""
    batch_size: Annotated[PositiveCount, Field(le=65_536)] = 256
    """Steps in each of them."""
    learning_rate: Positive = 3e-3
    """Peak learning rate of Adam, which falls to 0."""
    label_smoothing: Annotated[Fraction, Field(lt=1)] = 0.1
    """The share of an actor's cloned choice that is spread over all legal ones, to explore."""


class EvalSettings(Section):
    every: Count | Auto = "auto"
    """Steps between evaluations; 0 is only at the end, `auto` a tenth of the run."""
    episodes: Annotated[Count, Field(le=1_000_000)] = 10
    """Episodes in each evaluation; 0 turns evaluation off."""
    env: str | None = None
    """The environment that training evaluates on. Unset, it is the run's own."""
    env_kwargs: dict[str, Any] = Field(default_factory=dict)
    """Its keyword arguments, over the run's."""
    reset_options: dict[str, Any] = Field(default_factory=dict)
    """The `options` of `reset` in every evaluation, over the run's."""
    metric: Annotated[str, BeforeValidator(_metric)] = "mean_return"
    """What decides the best checkpoint: `mean_return`, `median_return`, `min_return`,
    `success_rate`, `win_rate`, `info/KEY`, `info_sum/KEY` or `info_last/KEY`."""
    minimize: bool = False
    """Whether a lower `eval.metric` is better."""
    max_episode_steps: PositiveCount | None = None
    """Cap on an evaluation episode. Unset, it is the environment's time limit, or 10,000."""
    opponent: str = "random"
    """In two-player games: `random`, `minimax`, `perfect` or a checkpoint's path."""
    opponents: tuple[str, ...] | None = None
    """More to play in training; `earlier` is the best checkpoint so far. Unset, they are
    `random`, `earlier` and, in a compiled game, `minimax`."""
    video_every: Count | None = None
    """Steps between filmed episodes; 0 is only at the end. Unset, nothing is filmed."""

    @property
    def is_mean_return(self) -> bool:
        return self.metric == "mean_return" and not self.minimize

    @property
    def is_training_task(self) -> bool:
        """Whether evaluation plays the very task that training does."""
        return not (self.env or self.env_kwargs or self.reset_options or self.max_episode_steps)

    @property
    def is_count(self) -> bool:
        """Whether silence means 0: many environments mention a success or a cost only if any."""
        return self.metric == "success_rate" or self.metric.startswith("info_sum/")

    @property
    def adds_up(self) -> bool:
        """Whether the results of several matches make one score."""
        return self.metric in EVEN_MATCH and not self.minimize


class CheckpointSettings(Section):
    every: Count | Auto = "auto"
    """Steps between checkpoints; 0 is only at the end, `auto` a tenth of the run."""
    every_seconds: NonNegative = 300.0
    """Also save when this long has passed without a checkpoint; 0 is off."""
    keep: PositiveCount = 3
    """Newest checkpoints to keep, beside the best."""


class StopSettings(Section):
    target_return: Number | None = None
    """Stop when an evaluation's mean return reaches this."""
    patience: Count = 0
    """Stop after this many evaluations without a better score; 0 is off."""
    seconds: NonNegative = 0.0
    """Stop after this much training time; 0 is off."""
    gradient_ratio: Fraction = 0.0
    """Stop when the gradient norm falls below this share of its first value; 0 is off."""


class RecoverySettings(Section):
    rollbacks: Count = 0
    """Times to go back to the best checkpoint on divergence or exhausted patience."""
    learning_rate_factor: Annotated[Positive, Field(le=1)] = 0.5
    """Multiplies the learning rate at each rollback."""
    fresh_optimizers: bool = False
    """Clear the optimizers' moments at each rollback."""
    env_restarts: Count = 0
    """Times to make a new instance of the environment after a fault, and go on."""


class LogSettings(Section):
    every: Count | Auto = "auto"
    """Steps between log rows; 0 is only at the end, `auto` a hundredth of the run."""
    histograms: bool = False
    """Log histograms of weights and gradients at each evaluation."""
    trackers: tuple[Annotated[Literal["mlflow", "wandb"], AnyCase], ...] = ()
    """Also send the settings, the metrics and the best checkpoint's path to these."""


class Config(Section):
    """The resolved settings of one run. The loader adds a section for the run's agent."""

    env: Annotated[str, Field(min_length=1)]
    """An id, `module:Id-v0`, `module:Class`, `file.py:Class` or `file.py`."""
    agent: str
    """The learning algorithm: a built-in agent's name, or your own as `module:Class`."""
    steps: PositiveCount = 200_000
    """Environment steps to train for, over all environments and replicas."""
    seed: Count = 0
    """Decides all randomness."""
    init_from: str | None = None
    """A run folder or checkpoint whose weights this run starts from."""
    demonstrations: Annotated[str, Field(min_length=1)] | None = None
    """A Minari dataset to clone first: its folder, or its id in Minari's local store."""
    dataset: Annotated[str, Field(min_length=1)] | None = None
    """A Minari dataset to learn from, in place of an environment. `steps` counts gradient steps."""
    baseline: Annotated[str, Field(min_length=1)] | None = None
    """A rule to beat, as `module:function`, or `random`. It is scored once, before training."""
    num_envs: Annotated[PositiveCount, Field(le=1_000_000)] = 8
    """Environments side by side, in each replica."""
    num_workers: Annotated[Count, Field(le=1024)] | Auto = "auto"
    """Processes that step Python environments; 0 is none, and `auto` goes by a step's time."""
    env_kwargs: dict[str, Any] = Field(default_factory=dict)
    """Keyword arguments of `gymnasium.make`."""
    reset_options: dict[str, Any] = Field(default_factory=dict)
    """The `options` that every `reset` of the environment is given."""
    wrappers: tuple[WrapperSettings, ...] = ()
    """Wrappers, innermost first."""
    frame_stack: Annotated[PositiveCount, Field(le=1024)] = 1
    """Latest observations that the agent sees at once."""
    reward_weights: tuple[Number, ...] = ()
    """For a reward that is a vector: the weights of the sum that the agent gets."""
    constraints: tuple[Annotated[str, BeforeValidator(_constraint)], ...] = ()
    """Limits for the policy to keep, such as `info/violation <= 0.02`."""
    roles: dict[str, tuple[Annotated[str, BeforeValidator(str)], ...]] = Field(default_factory=dict)
    """In a PettingZoo game, the agents that share networks, as in `roles.team = ["ann", "bob"]`."""
    exclusive: bool = False
    """Never have two instances of the environment open at once. It sets `num_envs` to 1."""
    compiled_env: Annotated[bool | str, BeforeValidator(_flag_or_name)] = True
    """Train on compiled code where there is any. Or the name of a compiled copy of `env`."""
    env_timeout: Positive = 300.0
    """Seconds to wait for a worker's step before calling it hung."""
    overlap: bool = False
    """Collect the next rollout while the update runs, with weights that are one update old."""
    clip_rewards: bool = False
    """Learn from the sign of each reward. Logged returns stay raw."""
    device: Annotated[Literal["auto", "cpu", "gpu"], AnyCase] = "auto"
    """Where to train; `auto` takes a GPU if TensorFlow sees one."""
    replicas: Annotated[PositiveCount, Field(le=256)] = 1
    """Devices of this machine to train on together."""
    all_reduce: Annotated[Literal["auto", "nccl", "copy"], AnyCase] = "auto"
    """How replicas sum their gradients: as TensorFlow chooses, by NCCL, or by plain copies."""
    tf32: bool = True
    """Let a recent GPU multiply float32 as TF32, which is faster and keeps 10 of 23 bits."""
    cluster_timeout: Positive = 60.0
    """Seconds to wait for a cluster's other workers before giving up."""
    threads: Annotated[PositiveCount, Field(le=1024)] | Auto = "auto"
    """CPU threads for the networks; `auto` is all of them, wherever more than one helps."""
    xla: Annotated[Literal["auto", "always", "never"], AnyCase] = "auto"
    """Whether XLA compiles the networks; `auto` is always, but for convolutions on a CPU."""
    native_kernels: bool = True
    """On a CPU, update dense layers with rlapp's own kernel, if a C++ compiler can build it."""

    network: NetworkSettings = NetworkSettings()
    normalize: NormalizeSettings = NormalizeSettings()
    exploration: ExplorationSettings = ExplorationSettings()
    optimizer: OptimizerSettings = OptimizerSettings()
    pruning: PruningSettings = PruningSettings()
    cloning: CloningSettings = CloningSettings()
    eval: EvalSettings = EvalSettings()
    checkpoint: CheckpointSettings = CheckpointSettings()
    stop: StopSettings = StopSettings()
    recovery: RecoverySettings = RecoverySettings()
    log: LogSettings = LogSettings()

    @property
    def agent_settings(self) -> AgentSettings:
        return getattr(self, section_of(self.agent))

    @property
    def has_env(self) -> bool:
        return self.env != NO_ENV

    @property
    def limits(self) -> list[Constraint]:
        return list(map(parse_constraint, self.constraints))

    @property
    def minibatch_size(self) -> int:
        return self.agent_settings.minibatch_size(self.num_envs)

    def as_table(self) -> dict[str, Any]:
        """The settings that the run uses, as plain data.

        Studies are named after this, so its order must not change.
        """
        settings = self.agent_settings
        own = settings.model_dump(mode="json")
        listed = {key: own[key] for key in inspect.get_annotations(type(settings)) if key in own}
        table = {}
        for key, value in self.model_dump(mode="json", include=set(Config.model_fields)).items():
            if key == "eval":
                table[section_of(self.agent)] = listed | own
            table[key] = value
        return table


def section_of(agent: str) -> str:
    """The table that holds an agent's settings: `td3` for `my_module:TD3`."""
    return agent.rpartition(":")[2].rpartition(".")[2].lower()
