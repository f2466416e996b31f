"""The grading sessions that the labels call for, and the verdicts in their outputs."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from pytest_rewardkit.batch.calibration.labels import Case, Verdict
from pytest_rewardkit.batch.calibration.subjects import KEYS, REORDERED
from pytest_rewardkit.batch.jobs import Job, JobResult
from pytest_rewardkit.batch.script import Script
from pytest_rewardkit.judges import usage
from pytest_rewardkit.judges.prompt import PERTURBATIONS
from pytest_rewardkit.report import stored
from pytest_rewardkit.report.details import Detail
from pytest_rewardkit.scoring.score import clip
from pytest_rewardkit.tree.layout import Layout

SESSIONS_FOLDER = "sessions"
_MAX_REASON = 2000

Round = int | str  # the number of a repeat, or the name of a perturbation


@dataclass
class Sessions:
    layout: Layout
    script: Script
    folder: Path
    errors: list[str] = field(default_factory=list)
    usage: dict[str, Any] = field(default_factory=dict)
    calls: Counter[str] = field(default_factory=Counter)
    judges: dict[str, dict[str, Any]] = field(default_factory=dict)  # as they ran, by file
    _planned: dict[str, tuple[Job, Round, list[Case]]] = field(default_factory=dict)

    def plan(self, cases: Sequence[Case], repeats: int, perturb: bool) -> list[Job]:
        """A key is measured with the tree's gates, and a criterion without them."""
        rounds: list[Round] = [*range(repeats), *(PERTURBATIONS if perturb else ())]
        for turn in rounds:
            for of_keys in (True, False):
                due: dict[str, list[Case]] = {}
                for case in cases:
                    applies = isinstance(turn, int) or turn in case.subject.perturbations
                    if applies and (case.subject.file == KEYS) == of_keys:
                        due.setdefault(case.submission.name, []).append(case)
                for together in due.values():
                    job = self._job(turn, together, of_keys)
                    self._planned[job.id] = job, turn, together
        return [job for job, _, _ in self._planned.values()]

    def _job(self, turn: Round, cases: list[Case], of_keys: bool) -> Job:
        submission, files = cases[0].submission, {case.subject.file for case in cases}
        title = turn if isinstance(turn, str) else f"run-{turn + 1}"
        name = f"{'rewards' if of_keys else 'criteria'}/{title}/{submission.name}"
        overrides: dict[str, Any] = {"perturbation" if isinstance(turn, str) else "repeat": turn}
        whole = Job(name, submission, self.folder / SESSIONS_FOLDER / name, overrides, self.script)
        if of_keys:
            return whole
        ungated = replace(whole, overrides=overrides | {"gates": False, "only": None})
        # An agent, and a judge behind a gate, see what the checks before them have made.
        gated = any(rules.requires for rules in self.layout.rules.values())
        if gated or any(case.subject.kind in ("agent", "check") for case in cases):
            return replace(ungated, left_out=sorted(self.layout.judge_files.keys() - files))
        return replace(ungated, script=replace(self.script, files=sorted(files)))

    def add(self, result: JobResult) -> None:
        job, turn, cases = self._planned[result.id]
        details = stored.details_in(job.out)
        files, criteria = stored.files(details), stored.criteria(details)
        for file, component in files.items():
            self.usage = usage.total([self.usage, component.get("usage", {})])
            self.calls.update({name: component.get(name, 0) for name in ("calls", "cached_calls")})
            # Only a session that asked an agent knows its version.
            if "judge" in component and not self.judges.get(file, {}).get("version"):
                self.judges[file] = component["judge"]
        causes = []
        for case in cases:
            subject = case.subject
            if subject.file == KEYS:
                shown = list(stored.components(details.get(subject.name, {})))
                verdict = _of_key(subject.name, result, shown)
            else:
                shown = [files[subject.file]] if subject.file in files else []
                verdict = _of_criterion(case, criteria.get(subject.identity), result, shown)
            if verdict.status == "grader-error":
                causes.append(verdict.reason)
            verdict = verdict._replace(
                reason=clip(verdict.reason, _MAX_REASON),
                flagged=any(each.get("guard", {}).get("flagged") for each in shown),
            )
            if isinstance(turn, int):
                case.repeats[turn] = verdict
            elif turn == REORDERED or any(map(_saw_text, shown)):
                case.perturbed[turn] = verdict
        self.errors += [f"{job.id}: {cause}" for cause in dict.fromkeys(causes)]


def _of_key(key: str, result: JobResult, shown: list[Detail]) -> Verdict:
    if result.rewards is None or result.errors:  # published under --on-error=zero, yet no score
        return Verdict("grader-error", reason="; ".join(result.errors))
    if key not in result.rewards:
        return Verdict("not-scored", reason="reward.json does not have this key")
    value = result.rewards[key]
    return Verdict("scored", value, value, "\n".join(_shortfalls(shown)))


def _shortfalls(shown: list[Detail]) -> Iterator[str]:
    for component in shown:
        for found in component["criteria"]:
            if found["value"] < 1 or found["status"] != "scored":
                yield f"{found['name']}: {stored.reason(found) or found['value']}"


def _of_criterion(
    case: Case, found: Detail | None, result: JobResult, shown: list[Detail]
) -> Verdict:
    if not found and not case.subject.panel:  # its file failed on import, and stands in for it
        criteria = (each for component in shown for each in component["criteria"])
        found = next((each for each in criteria if each.get("nodeid") == case.subject.file), None)
    if not found:
        status = "grader-error" if result.errors else "not-scored"
        return Verdict(status, reason="; ".join(result.errors) or "it is part of no reward key")
    status, reason = found["status"], stored.reason(found)
    if not case.subject.panel and status in ("scored", "errored", "skipped"):
        return Verdict(status, found["value"], found["value"], reason)
    if status != "scored":
        return Verdict(status, reason=reason)
    scale, value = case.subject.scale, found["value"]
    answer = (1 - value if scale.negate else value) if scale.type == "binary" else found["raw"]
    if scale.points:  # JEV answers between levels, and a label is one of them
        answer = math.floor(answer + 0.5)
    return Verdict(status, float(answer), value, reason)


def _saw_text(component: Detail) -> bool:
    """An image cannot be padded or pleaded in, and that must not pass for robustness."""
    evidence = component.get("evidence", ())
    return any(seen.get("excerpt") and not seen.get("reference") for seen in evidence)
