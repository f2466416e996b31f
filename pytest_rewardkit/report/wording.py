"""Text for people, such as what a calibration's figures are called."""

from collections.abc import Mapping
from typing import Any

FIGURE_NAMES = {
    "weighted_kappa": "weighted kappa",
    "kappa": "kappa",
    "exact": "exact agreement",
    "within_one": "within one",
    "false_positives": "false positives",
    "false_positive_rate": "false positive rate",
    "false_negatives": "false negatives",
    "false_negative_rate": "false negative rate",
    "mean_error": "mean error",
    "median_error": "median error",
    "p90_error": "90th percentile",
    "max_error": "largest error",
    "drift": "drift",
    "tied": "raters tied",
    "no_verdict": "no verdict",
    "grader_errors": "grader errors",
}
_OF_YES_OR_NO = [name for name in FIGURE_NAMES if name.startswith(("kappa", "false_"))]
_OF_FRACTIONS = ("mean_error", "median_error", "p90_error", "max_error", "drift")
_LEFT_OUT = ("tied", "no_verdict", "grader_errors")


def printable(line: str) -> str:
    """A submission's text must not steer the terminal."""
    return "".join(letter if letter.isprintable() else " " for letter in line)


def headline(figures: Mapping[str, Any]) -> str:
    """The one figure to look at first."""
    if "mean_error" in figures:
        return "exact" if "confusion" in figures else "mean_error"
    return "weighted_kappa" if "weighted_kappa" in figures else "kappa"


def others(figures: Mapping[str, Any]) -> list[str]:
    """The rest that say something. A reward has figures for both yes or no and fractions."""
    idle = _OF_FRACTIONS if "confusion" in figures else _OF_YES_OR_NO
    return [
        name
        for name in FIGURE_NAMES
        if name in figures and name != headline(figures)
        if not (name in idle and "mean_error" in figures and "kappa" in figures)
        if figures[name] or name not in _LEFT_OUT
    ]
