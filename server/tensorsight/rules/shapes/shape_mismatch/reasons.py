"""The rival explanations of a shape error, and which to believe first."""

from __future__ import annotations

from enum import IntEnum, auto
from typing import NamedTuple

from tensorsight.rules.rule import Fault


class Reason(IntEnum):
    """What may have gone wrong, the likeliest first. A reason that is set to another ties with it.

    A size is `LONE` if the op would not also pass with that size on the other operand.
    A size or a layer `WORKS_ELSEWHERE` if an op that checks it has passed in the same run.
    """

    UNUSED_ARITHMETIC = auto()
    INDEXED_SCALAR = auto()
    ONE_HOT_TARGET = auto()
    ONE_VALUE_PER_SAMPLE = auto()
    SIZE_READ_OFF_WRONG_AXIS = auto()
    SLICE_FALLS_SHORT = auto()
    PART_LEFT_OUT = auto()
    OP_ON_WRONG_AXIS = auto()
    MODE_OF_PICTURE = auto()
    AXES_INTO_LAYER_OR_LOSS = auto()
    RANK_FROM_RESHAPE_OR_FACTORY = auto()
    RANK = auto()
    AXES_INTO_OTHER_OP = auto()
    UPSAMPLING_ROUNDS_SIZE = auto()
    WRONG_PAIR = auto()
    BEFORE_COMMON_STEPS = auto()
    LAYER_SIZE = auto()
    LITERAL_OPTION = auto()
    ARGUMENT_IN_MODEL = auto()
    ARGUMENT_OUTSIDE_MODEL = auto()
    COMPUTED_OPTION = auto()
    OP_IN_MODEL = auto()
    LONE_ARGUMENT_IN_MODEL = OP_IN_MODEL
    UNMERGED_BATCH_FROM_RESHAPE_OR_FACTORY = auto()
    UNMERGED_BATCH = auto()
    KERNEL_LONGER_THAN_INPUT = UNMERGED_BATCH
    LONE_ARGUMENT_OUTSIDE_MODEL = UNMERGED_BATCH
    OP_OUTSIDE_MODEL = auto()
    LONE_OP_IN_MODEL = OP_OUTSIDE_MODEL
    BATCH_AXIS_NOT_FIRST = auto()
    LONE_LAYER_SIZE = BATCH_AXIS_NOT_FIRST
    LONE_OP_OUTSIDE_MODEL = auto()
    FAILING_OP = auto()
    WORKS_ELSEWHERE = auto()
    RANK_THAT_NO_RESHAPE_GIVES = auto()
    NUMBER_OF_SAMPLES = auto()


class Explanation(NamedTuple):
    """One that is `weaker` comes after the others with its reason. Ties keep the order they were found in."""

    reason: Reason
    fault: Fault
    weaker: bool = False
