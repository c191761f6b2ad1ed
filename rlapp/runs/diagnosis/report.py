"""The result of a diagnosis, and its text."""

import dataclasses
import re
import textwrap
from dataclasses import dataclass
from typing import Any

_WIDTH = 80
# A shell word with its quotes, and with its value if it is an option.
_ARGUMENT = re.compile(r"""(?:--\S+ )?(?:'[^']*'|"[^"]*"|\S)+""")


@dataclass(frozen=True)
class Finding:
    """One thing that is wrong with a run."""

    kind: str  # A name that stays, such as "entropy_collapsed".
    problem: str
    evidence: str
    numbers: dict[str, float]  # Those of the evidence.
    advice: str
    command: str  # For a shell, or for Python if only that can start the run. It may be empty.

    def __str__(self) -> str:
        details = _paragraph(f"{self.evidence} {self.advice}", "  ")
        command = [_command_lines(self.command, "    ")] if self.command else []
        return "\n".join([_paragraph(self.problem), details, *command])


@dataclass(frozen=True)
class Diagnosis:
    findings: list[Finding]  # The gravest first.
    notes: list[str]  # What could not be judged, and why.
    is_judged: bool  # Whether there was enough to go by.

    def to_dict(self) -> dict[str, Any]:
        """What `rlapp diagnose --json` prints."""
        findings = [dataclasses.asdict(finding) for finding in self.findings]
        return {"findings": findings} | ({"notes": self.notes} if self.notes else {})

    def __str__(self) -> str:
        findings = list(map(str, self.findings)) or ["Found nothing wrong."] * self.is_judged
        return "\n\n".join([*findings, *map(_paragraph, self.notes)])


def _paragraph(text: str, indent: str = "") -> str:
    """A command in backticks stays on one line, so that it can be pasted."""
    glued = re.sub("`.*`", lambda command: command[0].replace(" ", "\0"), text)
    lines = textwrap.wrap(
        glued, _WIDTH - len(indent), break_on_hyphens=False, break_long_words=False
    )
    return "\n".join(indent + _printable(line.replace("\0", " ")) for line in lines)


def _command_lines(command: str, indent: str) -> str:
    """Broken between arguments, so that it can be pasted. A longer path stays whole."""
    first, *rest = _ARGUMENT.findall(_printable(command))
    if len(indent + command) <= _WIDTH:
        return indent + _printable(command)
    lines = [indent + first]
    for word in rest:
        if len(f"{lines[-1]} {word} \\") <= _WIDTH:
            lines[-1] += f" {word}"
        else:
            lines.append(f"{indent}  {word}")
    return " \\\n".join(lines)


def _printable(text: str) -> str:
    """A stranger's config must not be able to move the cursor."""
    return "".join(letter if letter.isprintable() else "?" for letter in text)
