"""What a calibration leaves: calibration.json, and a table of every verdict."""

import datetime
import importlib.metadata
import os
import platform
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

import pytest_rewardkit
from pytest_rewardkit.batch.calibration.figures import Figures, measured
from pytest_rewardkit.batch.calibration.labels import Case
from pytest_rewardkit.batch.calibration.sessions import Sessions
from pytest_rewardkit.batch.calibration.subjects import Subject, titles
from pytest_rewardkit.judges.prompt import PERTURBATIONS
from pytest_rewardkit.report import stored
from pytest_rewardkit.settings import Settings
from pytest_rewardkit.tree.digests import rubric_digest

_PLACES = 10  # a kappa of 0.6 but for the noise of floats meets a threshold of 0.6


def provenance(settings: Settings, sessions: Sessions) -> dict[str, Any]:
    layout = sessions.layout
    return {
        "format": stored.FORMAT,
        "time": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        "versions": {
            "pytest-rewardkit": pytest_rewardkit.__version__,
            **{name: importlib.metadata.version(name) for name in ("litellm", "pytest")},
            "python": platform.python_version(),
        },
        # Relative, so that the folder can be moved or committed along with the tree.
        "tests": os.path.relpath(layout.root.resolve(), sessions.folder),
        "cache_in_tests": layout.relative(settings.cache) if settings.cache else None,
        "tree_digest": layout.digest,
        "judges": {file: _judge(ran) for file, ran in sorted(sessions.judges.items())},
        "calls": sessions.calls["calls"],
        "cached_calls": sessions.calls["cached_calls"],
        "usage": sessions.usage,
        "grader_errors": sorted(sessions.errors),
    }


def findings(
    cases: Sequence[Case], sessions: Sessions, repeats: int, perturb: bool
) -> dict[str, Any]:
    by_subject: dict[Subject, list[Case]] = {}
    by_scale: dict[str, list[Case]] = {}
    for case in cases:
        by_subject.setdefault(case.subject, []).append(case)
        if case.subject.panel:
            by_scale.setdefault(str(case.subject.scale), []).append(case)
    files = {subject.file for subject in by_subject if subject.panel}
    digests = {file: rubric_digest(sessions.layout, file) for file in files}

    def figures(some: list[Case]) -> Figures:
        # Where a judge cannot be perturbed the figures are undefined, and meet no threshold.
        judged = some[0].subject.panel or some[0].subject.perturbations
        found: Figures = _rounded(measured(some, repeats, PERTURBATIONS * bool(perturb and judged)))
        return found

    return {
        "criteria": {
            title: _described(subject, sessions, digests)
            | figures(by_subject[subject])
            | {"disagreements": _disagreements(by_subject[subject])}
            for subject, title in titles(by_subject).items()
        },
        "overall": {
            scale: {
                "type": some[0].subject.scale.type,
                "criteria": len({case.subject for case in some}),
            }
            | figures(some)
            for scale, some in by_scale.items()
        },
    }


def _described(subject: Subject, sessions: Sessions, digests: dict[str, str]) -> dict[str, Any]:
    shown: dict[str, Any] = {
        "file": subject.file,
        "kind": subject.kind,
        "type": subject.scale.type,
        "scale": str(subject.scale),
        "description": subject.description,
    }
    if not subject.panel:
        return shown
    ran = sessions.judges.get(subject.file) or msgspec.structs.asdict(subject.panel.judge)
    return shown | {
        "negate": subject.scale.negate,
        "rubric_digest": digests[subject.file],
        **_judge(ran),
    }


def _judge(ran: dict[str, Any]) -> dict[str, Any]:
    return {
        **{key: ran[key] for key in ("agent", "version") if ran.get(key)},
        **{key: ran.get(key) for key in ("model", "mode", "samples")},
        "effort": ran.get("reasoning_effort"),
    }


def _disagreements(cases: Sequence[Case]) -> list[dict[str, Any]]:
    """The widest first, and then those that count in no figure."""

    def gap(case: Case) -> float:
        label, point = case.label, case.verdict.point
        return -1 if label is None or point is None else abs(point - label)

    return [
        {
            "submission": case.submission.name,
            "label": case.label,
            "verdict": case.verdict.point,
            "status": case.verdict.status,
            "reasoning": case.verdict.reason,
            **({"labels": case.labels} if len(case.labels) > 1 else {}),
            **case.tags,
        }
        for case in sorted(cases, key=lambda case: (-gap(case), case.submission.name))
        if gap(case)
    ]


def _rounded(found: Any) -> Any:
    if isinstance(found, dict):
        return {name: _rounded(value) for name, value in found.items()}
    return round(found, _PLACES) + 0.0 if isinstance(found, float) else found


def table(cases: Sequence[Case], repeats: int, perturb: bool) -> Iterator[list[object]]:
    """A cell with no verdict is empty, never 0."""
    names, kinds = titles(case.subject for case in cases), PERTURBATIONS * perturb
    yield [
        *("submission", "criterion", "group", "split", "label", "verdict", "status"),
        *(f"run {turn + 1}" for turn in range(1, repeats)),
        *kinds,
        "reasoning",
    ]
    for case in cases:
        others = [*map(case.repeats.get, range(1, repeats)), *map(case.perturbed.get, kinds)]
        yield [
            *(case.submission.name, names[case.subject]),
            *(case.tags.get("group"), case.tags.get("split")),
            *(case.label, case.verdict.point, case.verdict.status),
            *(verdict and verdict.point for verdict in others),
            case.verdict.reason,
        ]
