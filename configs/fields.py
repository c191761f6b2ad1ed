"""Field types that read values as people type them."""

import re
from decimal import Decimal
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

_COUNT = re.compile(r"([+-]?\d[\d_]*\.?\d*(?:e[+-]?\d{1,2})?)\s*([km]?)")
_MULTIPLIERS = {"": 1, "k": 1_000, "m": 1_000_000}


def parse_count(value: Any) -> int:
    """Reads `100000`, `100_000`, `1e5`, `100k` or `1.5M`."""
    match = _COUNT.fullmatch(str(value).strip().lower())
    if match:
        number = Decimal(match[1].replace("_", "")) * _MULTIPLIERS[match[2]]
        if number == number.to_integral_value():
            return int(number)
    raise ValueError("should be a whole number such as 100000, 100k, 1e5 or 1.5M")


def _lowercase(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number, not true or false")
    return value


AnyCase = BeforeValidator(_lowercase)
Count = Annotated[int, BeforeValidator(parse_count), Field(ge=0, le=10**15)]
PositiveCount = Annotated[int, BeforeValidator(parse_count), Field(ge=1, le=10**15)]
Number = Annotated[float, BeforeValidator(_not_boolean)]
Positive = Annotated[Number, Field(gt=0)]
NonNegative = Annotated[Number, Field(ge=0)]
Fraction = Annotated[Number, Field(ge=0, le=1)]
Schedule = Annotated[Literal["constant", "linear", "cosine"], AnyCase]


class Section(BaseModel):
    """A table of settings. The docstring under each field is its line of help."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True
    )
