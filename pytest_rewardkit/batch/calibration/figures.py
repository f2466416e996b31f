"""The statistics of some cases. Which figures there are depends on the labels alone."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import combinations
from typing import Any

from pytest_rewardkit.batch.calibration.labels import Case
from pytest_rewardkit.batch.calibration.scales import Scale
from pytest_rewardkit.report import agreement
from pytest_rewardkit.report.agreement import Pair, Statistic, Tally

Figures = dict[str, Any]
Pairs = Callable[[Case], Iterable[tuple[float | None, float | None]]]

_YES_OR_NO: dict[str, Statistic] = {
    "kappa": agreement.kappa,
    "false_positive_rate": agreement.false_positive_rate,
    "false_negative_rate": agreement.false_negative_rate,
}
_ORDERED: dict[str, Statistic] = {
    "weighted_kappa": agreement.weighted_kappa,
    "kappa": agreement.kappa,
    "exact": agreement.exact,
    "within_one": agreement.within_one,
    "drift": agreement.drift,
}
_DISTANCES: dict[str, Statistic] = {"mean_error": agreement.mean_error, "drift": agreement.drift}
_STATISTICS: dict[str, dict[str, Statistic]] = {
    "binary": _YES_OR_NO | {"exact": agreement.exact},
    "likert": _ORDERED,
    "rubric": _ORDERED,
    "numeric": _DISTANCES,
    "score": {"exact": agreement.exact} | _DISTANCES | _YES_OR_NO,
}
_DIRECTED = ("false_positive_rate", "false_negative_rate", "drift")  # meaningless among equals
_QUANTILES = {"median_error": 0.5, "p90_error": 0.9, "max_error": 1}
_MAX_MATRIX = 20  # points; a likert scale may have any number
_BINS = 10


def measured(cases: Sequence[Case], repeats: int, perturbations: Sequence[str]) -> Figures:
    """The cases share a scale."""
    figures = _against_labels(cases)
    for column in ("group", "split"):
        parts: dict[str, list[Case]] = {}
        for case in cases:
            if column in case.tags:
                parts.setdefault(case.tags[column], []).append(case)
        if parts:
            figures[f"{column}s"] = {name: _against_labels(parts[name]) for name in sorted(parts)}
    raters = sorted({rater for case in cases for rater in case.labels})
    if len(raters) > 1:
        figures["raters"] = {rater: _against_rater(cases, rater) for rater in raters}
        figures["among_raters"] = _among_equals(cases, lambda case: case.labels)
    if repeats > 1:
        figures["repeats"] = _among_equals(
            cases, lambda case: {turn: verdict.point for turn, verdict in case.repeats.items()}
        )
    if perturbations:
        figures["perturbations"] = {kind: _moved(cases, kind) for kind in perturbations}
    return figures


def _against_labels(cases: Sequence[Case]) -> Figures:
    figures = _compared(cases, lambda case: [(case.label, case.verdict.point)])
    statuses = [case.verdict.status for case in cases if case.verdict.point is None]
    return figures | {
        "labelled": len(cases),
        "tied": sum(case.label is None and case.verdict.point is not None for case in cases),
        "no_verdict": len(statuses) - statuses.count("grader-error"),
        "no_verdict_with_credit": sum(map(_is_denied_credit, cases)),
        "grader_errors": statuses.count("grader-error"),
    }


def _is_denied_credit(case: Case) -> bool:
    """The submission gets a missing score, though its label earns some."""
    scale, verdict = case.subject.scale, case.verdict
    if verdict.point is not None or verdict.status == "grader-error" or case.label is None:
        return False
    return case.label != (0 if scale.type == "score" else scale.high if scale.negate else scale.low)


def _against_rater(cases: Sequence[Case], rater: str) -> Figures:
    return _compared(cases, lambda case: [(case.labels.get(rater), case.verdict.point)])


def _compared(cases: Sequence[Case], pairs: Pairs) -> Figures:
    scale, clusters = cases[0].subject.scale, _clusters(cases, pairs)
    tally = Counter(pair for cluster in clusters for pair in cluster)
    figures = {"n": tally.total()} | _estimates(clusters, _STATISTICS[scale.type], scale)
    if scale.type in ("binary", "score"):
        binary = _is_binary(tally)
        figures["false_positives"] = tally[0, 1] if binary else None
        figures["false_negatives"] = tally[1, 0] if binary else None
    points = scale.points or (range(2) if scale.type == "score" and _is_binary(tally) else None)
    if points and len(points) <= _MAX_MATRIX:
        figures |= {"points": list(points), "confusion": agreement.confusion(tally, points)}
    if not scale.points:
        figures |= _errors(tally)
    return figures


def _errors(tally: Tally) -> Figures:
    errors = sorted(abs(verdict - label) for label, verdict in tally.elements())
    figures: Figures = {
        name: agreement.quantile(errors, share) if errors else None
        for name, share in _QUANTILES.items()
    }
    widest = figures["max_error"] or 1
    return figures | {"error_histogram": agreement.histogram(errors, 0, widest, _BINS)}


def _among_equals(cases: Sequence[Case], ratings: Callable[[Case], Mapping[Any, Any]]) -> Figures:
    """Over every two ratings of a case. For two raters that is Cohen's kappa itself."""

    def given(case: Case) -> list[float]:
        return [point for _, point in sorted(ratings(case).items()) if point is not None]

    scale = cases[0].subject.scale
    statistics = {
        name: statistic
        for name, statistic in _STATISTICS[scale.type].items()
        if name not in _DIRECTED
    }
    several = [points for points in map(given, cases) if len(points) > 1]
    clusters = _clusters(cases, lambda case: combinations(given(case), 2))
    return {
        "n": len(several),
        "differing": sum(len(set(points)) > 1 for points in several),
    } | _estimates(clusters, statistics, scale)


def _moved(cases: Sequence[Case], kind: str) -> Figures:
    """In scores from 0 to 1, so that up is what a submission wants, under `negate` too."""

    def scores(case: Case) -> list[Pair]:
        verdicts = (case.verdict, case.perturbed.get(kind))
        values = [each.value for each in verdicts if each and each.point is not None]
        return [(values[0], values[1])] if len(values) == 2 else []

    clusters = _clusters(cases, scores)
    moves = [after - before for cluster in clusters for before, after in cluster]
    flagged = sum(case.perturbed[kind].flagged for case in cases if kind in case.perturbed)
    statistics = {"mean_shift": agreement.drift, "mean_move": agreement.mean_error}
    return {
        "n": len(moves),
        "raised": sum(move > 0 for move in moves) if moves else None,
        "lowered": sum(move < 0 for move in moves) if moves else None,
        "max_move": max(map(abs, moves), default=None),
        "flagged": flagged if moves else None,
    } | _estimates(clusters, statistics, cases[0].subject.scale)


def _clusters(cases: Iterable[Case], pairs: Pairs) -> list[list[Pair]]:
    """By submission: what is said of one submission is not independent."""
    found: dict[str, list[Pair]] = {}
    for case in cases:
        for first, second in pairs(case):
            if first is not None and second is not None:
                found.setdefault(case.submission.name, []).append((first, second))
    return list(found.values())


def _estimates(
    clusters: list[list[Pair]], statistics: Mapping[str, Statistic], scale: Scale
) -> Figures:
    tally = Counter(pair for cluster in clusters for pair in cluster)
    fractions = scale.type == "score" and not _is_binary(tally)
    apt = {
        name: each for name, each in statistics.items() if not (fractions and name in _YES_OR_NO)
    }
    bounds = agreement.intervals(clusters, apt)
    return {name: apt[name](tally) if name in apt else None for name in statistics} | {
        "intervals": {
            name: dict(zip(("low", "high"), bounds.get(name) or (None, None), strict=True))
            for name in statistics
        }
    }


def _is_binary(tally: Tally) -> bool:
    return all(point in (0, 1) for pair in tally for point in pair)
