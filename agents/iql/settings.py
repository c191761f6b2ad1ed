"""IQL's settings."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field

from rlapp.parts import AnyCase, Fraction, NonNegative, OfflineSettings, Range


class IQLSettings(OfflineSettings):
    expectile: Annotated[Fraction, Field(ge=0.5, lt=1)] = 0.9
    """How far the value leans toward the best logged actions; 0.5 is their mean."""
    beta: NonNegative | Annotated[Literal["auto"], AnyCase] = "auto"
    """How much a better action is preferred, for each deviation of the advantages; 0 clones."""
    tau: Annotated[Fraction, Field(gt=0)] = 0.1
    """How far the target critics move toward the critics at each step."""

    title = "IQL"
    masks = True
    tuning: ClassVar = {
        "learning_rate": Range(1e-4, 3e-3, log=True),
        "expectile": Range(0.6, 0.98),
        "beta": Range(0.3, 5.0, log=True),
    }
