"""Keeps the results of one study to one version of the user's code, and to one way of scoring."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path

from rlapp.errors import RlappError, UsageError
from rlapp.runs.storage.lookup import CHECKPOINTS, open_all
from rlapp.runs.studies.own_files import noted, update_notes
from rlapp.system import sources
from rlapp.system.sources import Fingerprint

# Raise its number when the same run would get another score. It then counts as an edited file.
_SCORING = {"rlapp's way of scoring": "1"}


def fingerprints(run: Path) -> list[Fingerprint]:
    """Of all the code that a run's folder says it ran. A release's run has none."""
    checkpoints, _ = open_all(run / CHECKPOINTS)
    found = (noted(run, "sources"), *(checkpoint.sources for checkpoint in checkpoints))
    return [fingerprint for fingerprint in found if fingerprint]


def merged(found: Iterable[Fingerprint]) -> Fingerprint:
    """The earliest digest of each file."""
    result: Fingerprint = {}
    for fingerprint in found:
        result = fingerprint | result
    return result


def current() -> Fingerprint:
    """Of what this process has imported, to check the environment and the agent."""
    return sources.fingerprint() | _SCORING


def changed(found: Iterable[Fingerprint]) -> list[str]:
    """The files in which a run that started now would find other code."""
    edited, names = sources.edited(), set()
    for fingerprint in {json.dumps(x): x for x in found}.values():
        own = {name: digest for name, digest in fingerprint.items() if name not in _SCORING}
        names |= {*sources.changed(own), *(x for x in own if Path(x).resolve() in edited)}
        names |= set(conflicts(_SCORING, [fingerprint]))
    return sorted(names)


def conflicts(reference: Fingerprint, found: Iterable[Fingerprint]) -> list[str]:
    pairs = (pair for fingerprint in found for pair in fingerprint.items())
    return sorted({name for name, digest in pairs if reference.get(name, digest) != digest})


def note_sources(run: Path) -> None:
    """They then outlast its checkpoints. A release's run counts as having run today's code."""
    update_notes(run, sources=_SCORING | merged(fingerprints(run) or [current()]))


def outdated_error(folder: Path, names: Sequence[str]) -> UsageError:
    return UsageError(
        f"{_listed(names)} changed since the runs in {folder} were trained, so their scores no "
        "longer hold. Choose another --run-dir, or undo the change."
    )


class StudyCode:
    """The code that a study's results belong to. It grows as its runs import more files."""

    def __init__(self, fingerprint: Fingerprint) -> None:
        self.fingerprint = fingerprint

    def require_unchanged(self) -> None:
        """Before a run starts."""
        _stop_for(changed([self.fingerprint]))

    def admit(self, run: Path) -> None:
        """Before a run's scores count."""
        self.add(fingerprints(run))

    def add(self, found: Sequence[Fingerprint]) -> None:
        grown = merged([self.fingerprint, *found])
        _stop_for(conflicts(grown, found))
        self.fingerprint = grown


def _stop_for(names: Sequence[str]) -> None:
    if names:
        raise RlappError(
            f"{_listed(names)} changed while the study was running, and results from before and "
            "after cannot be compared. Undo the change to go on with the same command, or keep it "
            "and start again."
        )


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names) + (" has" if len(names) == 1 else " have")
