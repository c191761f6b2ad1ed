"""The settings that `rlapp tune` tries: each agent's own, or those of a config's `[tune]`."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from rlapp.agents import BUILT_IN
from rlapp.configs.agent_settings import Range
from rlapp.configs.documents import read_document
from rlapp.configs.keys import flatten, plain
from rlapp.configs.loader import target_file, with_overrides
from rlapp.configs.schema import Config, section_of
from rlapp.errors import UsageError
from rlapp.runs.storage.trust import function_names, require_trusted, run_behind

if TYPE_CHECKING:
    from optuna import Trial

_FORMS = "Give a list of choices, or a range such as { low = 1e-4, high = 1e-2, log = true }."


SearchSpace = dict[str, Range | list[Any]]
Tuning = Mapping[str, Range | list[Any]]  # As an agent declares it.


def search_space(target: str, config: Config) -> SearchSpace:
    path = target_file(target)
    table = read_document(path).get("tune") if path else None
    if table is None:
        return default_space(config)
    try:
        return _parse_space(table, config)
    except UsageError as error:
        raise UsageError(f"{path}, [tune]: {error}") from None


def agents_own_space(config: Config, tuning: Tuning | None = None) -> SearchSpace:
    kind, section = type(config.agent_settings), section_of(config.agent)
    return {
        f"{section}.{key}" if key in kind.model_fields else key: values
        for key, values in (tuning or kind.tuning).items()
    }


def default_space(config: Config, tuning: Tuning | None = None) -> SearchSpace:
    return _fitted(agents_own_space(config, tuning), config)


def space_table(space: SearchSpace) -> list[Any]:
    """As JSON values, in its order."""
    return [[key, x if isinstance(x, list) else asdict(x)] for key, x in space.items()]


def stored_space(table: Any, today: SearchSpace) -> SearchSpace | None:
    """Reads `space_table`. It may be a stranger's, so only its numbers may differ from today's."""
    try:
        space = {key: x if isinstance(x, list) else Range(**x) for key, x in table}
    except (TypeError, ValueError):
        return None
    texts = (key for key, x in space.items() if isinstance(x, list) and '"' in json.dumps(x))
    return space if all(space[key] == today.get(key) for key in texts) else None


def require_trusted_choices(target: str, config: Config, space: SearchSpace, trust: bool) -> None:
    """A `[tune]` table may name functions too, and that of a run's config may be a stranger's."""
    if not trust and (run_dir := run_behind(target)):
        lists = ((key, values) for key, values in space.items() if isinstance(values, list))
        for choice in (with_overrides(config, {key: x}) for key, values in lists for x in values):
            added = set(function_names(choice)) - set(function_names(config))
            require_trusted(choice, added, run_dir)


def suggest(trial: "Trial", space: SearchSpace) -> None:
    for key, values in space.items():
        if isinstance(values, list):
            trial.suggest_categorical(key, [_stored(value) for value in values])
        elif isinstance(values.low, int):
            trial.suggest_int(key, values.low, int(values.high), log=values.log)
        else:
            trial.suggest_float(key, values.low, values.high, log=values.log)


def settings_of(params: Mapping[str, Any], space: SearchSpace) -> dict[str, Any]:
    """A trial's parameters as overrides, with digits that mean nothing rounded away."""
    settings = {}
    for key, values in space.items():
        if isinstance(values, list):
            settings[key] = next(value for value in values if _stored(value) == params[key])
        elif isinstance(values.low, int):
            settings[key] = params[key]
        else:
            settings[key] = min(max(float(f"{params[key]:.4g}"), values.low), values.high)
    return settings


def _stored(choice: Any) -> Any:
    """Optuna stores only scalars."""
    return json.dumps(choice) if isinstance(choice, list | dict) else choice


def _fitted(space: SearchSpace, config: Config) -> SearchSpace:
    """Without the choices that the rest of the config rules out."""

    def fits(key: str, value: Any) -> bool:
        try:
            with_overrides(config, {key: value})
        except UsageError:
            return False
        return True

    fitted = {
        key: [value for value in values if fits(key, value)] if isinstance(values, list) else values
        for key, values in space.items()
    }
    return {key: values for key, values in fitted.items() if values}


def _parse_space(table: Any, config: Config) -> SearchSpace:
    if not isinstance(table, dict):
        raise UsageError("it should be a table of settings.")
    entries: dict[str, Any] = {}
    for key, value in flatten(plain(table)).items():
        setting, _, last = key.rpartition(".")
        if setting and last in {"low", "high", "log"} and not isinstance(value, list):
            entries.setdefault(setting, {})[last] = value
        elif isinstance(value, list) and value:
            entries[key] = value
        else:
            raise UsageError(f"{key} is {value!r}. {_FORMS}")

    space: SearchSpace = {}
    for key, entry in entries.items():
        if key.lower() in {"env", "agent", "seed"}:
            raise UsageError(f"{key} cannot be tuned. Compare it with `rlapp sweep`.")
        if key.lower().partition(".")[0] == "eval":
            raise UsageError(f"{key} cannot be tuned, since every trial has to be scored alike.")
        if key.lower().partition(".")[0] in set(BUILT_IN) - {section_of(config.agent)}:
            continue
        if isinstance(entry, dict):
            space[key] = _parse_range(key, entry, config)
        else:
            space[key] = entry
            for choice in entry:
                with_overrides(config, {key: choice})
    if not space:
        raise UsageError(f"it has no setting for {config.agent}. Add one, or remove the table.")
    return space


def _parse_range(key: str, entry: dict[str, Any], config: Config) -> Range:
    if not {"low", "high"} <= set(entry) or not isinstance(entry.get("log", False), bool):
        raise UsageError(f"{key} needs a low and a high end. {_FORMS}")
    # The schema reads the ends, so `0` is a float for a weight, and "1k" a count for a size.
    ends = [
        flatten(with_overrides(config, {key: entry[end]}).as_table()).get(key, entry[end])
        for end in ("low", "high")
    ]
    if not all(type(end) in (int, float) for end in ends):
        raise UsageError(f"{key} is not a single number. Give a list of choices.")
    low, high = ends if all(isinstance(end, int) for end in ends) else map(float, ends)
    if low >= high:
        raise UsageError(f"{key} has a low end that is not below its high end. Swap them.")
    if entry.get("log") and low <= 0:
        raise UsageError(f"{key} has log = true, so its low end must be above 0.")
    return Range(low, high, entry.get("log", False))
