"""Tiny environments of the kinds that users bring. `tests.toy_envs:Name-v0` is the class `Name`.

Those in `LEARNABLE` and `MEMORY` have a `best_return`, and a `random_return` for uniformly random
legal actions (rounded, where actions are continuous). Each raises on an action that is illegal or
outside its space. Those in `FAULTY` break at step `at` of each instance's life.
"""

from .actions import (
    Aim,
    BitsAction,
    BooleanAction,
    DictAction,
    Float64Action,
    GridAction,
    HalfBoundedAction,
    HugeBoundsAction,
    IntegerAction,
    LopsidedAction,
    OneOfAction,
    ScalarAction,
    TupleAction,
    UnboundedAction,
    WideIntegerAction,
)
from .cue import HORIZON, Cue
from .faults import (
    Dies,
    EmptyMask,
    Faulty,
    GraphObservation,
    Hangs,
    IgnoresSeed,
    InfiniteReward,
    NanObservation,
    OldStep,
    OutOfRange,
    Raises,
    SequenceAction,
    SequenceObservation,
    WrongDtype,
    WrongShape,
)
from .games import Nim
from .masks import Masked, MaskedByMethod, MaskedGrid, OneLegalAction
from .observations import (
    BitsObservation,
    BooleanObservation,
    CellsObservation,
    ConstantObservation,
    FarObservation,
    Float64Observation,
    GridObservation,
    Image,
    IntegerObservation,
    ManyKeys,
    NestedObservation,
    NoisyObservation,
    OffsetDiscrete,
    OneOfObservation,
    ReusedArray,
    ScalarObservation,
    TextObservation,
)
from .recall import MaskedRecall, Recall
from .rewards import Endless, LargeRewards, Success
from .simulators import (
    Fussy,
    Legacy,
    Licensed,
    MaskInObservation,
    Meter,
    SharedBench,
    Stumbles,
    Tape,
)

OBSERVATION_KINDS = (
    Cue,
    OffsetDiscrete,
    GridObservation,
    BitsObservation,
    NestedObservation,
    OneOfObservation,
    Float64Observation,
    IntegerObservation,
    BooleanObservation,
    ScalarObservation,
    FarObservation,
    Image,
    ReusedArray,
    CellsObservation,
    ConstantObservation,
    NoisyObservation,
    TextObservation,
)
ACTION_KINDS = (
    GridAction,
    BitsAction,
    BooleanAction,
    IntegerAction,
    Aim,
    Float64Action,
    ScalarAction,
    WideIntegerAction,
    LopsidedAction,
    UnboundedAction,
    HalfBoundedAction,
    HugeBoundsAction,
    TupleAction,
    DictAction,
    OneOfAction,
)
MASKED = (Masked, MaskedByMethod, MaskedGrid, OneLegalAction)
LEARNABLE = (*OBSERVATION_KINDS, *ACTION_KINDS, *MASKED, LargeRewards, Success)
MEMORY = (Recall, MaskedRecall)
FAULTY = (
    NanObservation,
    InfiniteReward,
    WrongShape,
    WrongDtype,
    OutOfRange,
    EmptyMask,
    OldStep,
    Raises,
)


def env_id(toy):
    return f"tests.toy_envs:{toy.__name__}-v0"
