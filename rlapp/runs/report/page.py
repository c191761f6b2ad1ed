"""`rlapp.report`: gathers the evidence about a run, and writes it as one HTML file."""

import base64
import datetime
import os
import shlex
from collections.abc import Mapping, Sequence
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from rlapp.configs.agent_lookup import agent_title
from rlapp.configs.loader import table_to_toml
from rlapp.configs.redaction import without_secrets
from rlapp.errors import UsageError
from rlapp.runs.datasets.judging import estimate
from rlapp.runs.diagnosis.diagnose import diagnose
from rlapp.runs.diagnosis.history import read_history
from rlapp.runs.diagnosis.remedies import needs_python
from rlapp.runs.evaluation.evaluate import evaluate
from rlapp.runs.evaluation.limits import checked_constraints, joined
from rlapp.runs.evaluation.report import EvalReport
from rlapp.runs.evaluation.statistics import number
from rlapp.runs.policy import Policy, load
from rlapp.runs.report.plots import episode_plots, learning_curves
from rlapp.runs.report.replay import film_of, trace_of
from rlapp.runs.report.verdict import arguments_of, verdict_of
from rlapp.runs.storage import files
from rlapp.runs.storage.trust import require_trusted
from rlapp.system import paths
from rlapp.version import __version__


def report(
    run: str | Path,
    output: str | Path = "report.html",
    *,
    episodes: int = 100,
    seed: int = 0,
    against: Any = None,
    constraints: str | Sequence[str] = (),
    grid: Mapping[str, Sequence[Any]] | None = None,
    env: Any = None,
    dataset: str | Path | None = None,
    trust: bool = False,
) -> dict[str, Any]:
    """Writes a page that needs no network and no script. Returns what `--json` prints.

    `against` is by default the run's baseline. `dataset` adds an estimate from that log, and a
    run with no environment is judged by its own. The other arguments are those of `evaluate`.
    """
    output = paths.expanded(output)
    if output.suffix.lower() not in (".html", ".htm") or output.is_dir():
        raise UsageError(f"The report is a web page, so give {output} a file's name in .html.")
    history = read_history(run)
    policy = load(run, env=env, trust=trust)
    config, scored, estimated = policy.config, None, None
    if config.has_env or env or against or constraints or grid:
        if against is None and (against := config.baseline):
            require_trusted(config, [against], history.folder)
        constraints = joined(config.constraints, checked_constraints(constraints))
        asked: dict[str, Any] = {"against": against, "constraints": constraints, "grid": grid}
        scored = evaluate(policy, episodes, seed=seed, trust=trust, **asked)
    if dataset or not scored:
        estimated = estimate(policy, dataset, seed=seed)
    verdict = verdict_of(scored, estimated)
    flags: list[tuple[str, Any]] = [("--episodes", episodes), ("--seed", seed)] * bool(scored)
    flags += [("--constraint", x) for x in (scored.limits if scored else ())]
    flags += [("--grid", f"{k}={','.join(map(str, x))}") for k, x in (grid or {}).items()]
    flags += [("--against", against), ("--env", env), ("--dataset", dataset)]
    words = [str(x) for pair in flags if isinstance(pair[1], str | int | Path) for x in pair]
    page = _template().render(
        verdict=verdict,
        report=scored,
        estimate=estimated,
        task=(scored and scored.env) or Path(config.dataset or "").name,
        agent=agent_title(config.agent),
        steps=policy.steps,
        curves=learning_curves(history, scored.limits if scored else ()),
        diagnosis=diagnose(run),
        settings=table_to_toml(without_secrets(config.as_table())),
        needs_python=needs_python(history),
        command=shlex.join(["rlapp", "report", "run", *words]),
        made=f"rlapp {__version__} on {datetime.date.today()}",
        **(_episodes(policy, scored) if scored else {}),
    )
    with files.writing_in(output.parent):
        output.parent.mkdir(parents=True, exist_ok=True)
        files.replace_file(output, page.encode(errors="replace"))
    found = {"evaluation": scored, "estimate": estimated}
    summary = {"output": os.fspath(output), "verdict": [verdict.headline, *verdict.sentences]}
    return summary | {name: each.to_dict() for name, each in found.items() if each}


def _episodes(policy: Policy, report: EvalReport) -> dict[str, Any]:
    best, worst = np.argmax(report.returns), np.argmin(report.returns)
    chosen = {"best": best} | ({"worst": worst} if worst != best else {})
    traces = {name: trace_of(policy, report.seeds[at]) for name, at in chosen.items()}
    middle = np.argsort(report.returns)[(report.episodes - 1) // 2]
    return {
        "traces": traces,
        "episode_plots": episode_plots(traces),
        "film": film_of(policy, report.seeds[middle], report.lengths[middle]),
        "filmed": report.returns[middle],
    }


def _template() -> jinja2.Template:
    templates = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    templates.filters |= {
        "number": number,
        "interval": lambda ends: " to ".join(map(number, ends or ())),
        "base64": lambda content: base64.b64encode(content).decode(),
        "arguments": arguments_of,
    }
    return templates.from_string(resources.files(__package__).joinpath("page.html").read_text())
