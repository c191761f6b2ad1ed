"""What a callback asks of every training instance: to set an attribute, or to call a method."""

import reprlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from rlapp.core import plain_data
from rlapp.errors import EnvError, UsageError

CHANGES = "changes"  # The array of an environment's snapshot that holds the calls which it keeps.
_RLAPPS_OWN = ("reset", "step", "close")
# These take a name, and so would lead to any attribute.
_BY_NAME = ("get_wrapper_attr", "set_wrapper_attr", "get_attr", "set_attr", "call", "call_async")


class CallError(EnvError):
    """A call raised, or its result could not be sent. No episode is to blame."""


@dataclass(frozen=True)
class EnvCall:
    """Its arguments are held as text, so that each instance reads a copy of its own."""

    name: str
    assigns: bool  # Whether it sets the attribute to its one argument.
    text: str

    @classmethod
    def of(cls, name: str, assigns: bool, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Self:
        """Checks it, whether it comes from a callback or from a checkpoint."""
        if not isinstance(name, str) or not name.isidentifier() or name.startswith("__"):
            raise UsageError(
                f"{name!r} is no plain attribute name. Give one with no dot, that does not start "
                "with two underscores. To reach deeper, give the environment a method."
            )
        if name in _RLAPPS_OWN:
            raise UsageError(f"A callback cannot use `{name}`, as training keeps the episodes.")
        if name in _BY_NAME:
            raise UsageError(
                f"`{name}` is not needed. `run.set_env_attr(name, value)` sets an attribute "
                "through all wrappers, and `run.call_env(name)` reads it."
            )
        try:
            return cls(name, assigns, plain_data.dumps([list(args), kwargs]))
        except TypeError as error:
            raise UsageError(
                f"What was given for `{name}` cannot be stored in a checkpoint, as {error}. Use "
                "None, numbers, strings, NumPy arrays, and lists, tuples and dicts of those."
            ) from None

    def arguments(self) -> tuple[list[Any], dict[str, Any]]:
        args, kwargs = plain_data.loads(self.text)
        return args, kwargs

    @cached_property
    def subject(self) -> tuple[Any, ...]:
        """What it sets. That of `tune("wind", 2)` is not that of `tune("gravity", 9)`."""
        args, kwargs = self.arguments()
        named = (x for x in [*args, *kwargs.values()][:-1] if isinstance(x, str))
        return self.name, self.assigns, tuple(named), frozenset(kwargs)

    def __str__(self) -> str:
        args, kwargs = self.arguments()
        if self.assigns:
            return f"`{self.name} = {reprlib.repr(args[0])}`"
        given = [*map(reprlib.repr, args), *(f"{k}={reprlib.repr(x)}" for k, x in kwargs.items())]
        return f"`{self.name}({', '.join(given)})`"
