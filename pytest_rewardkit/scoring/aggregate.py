"""The six aggregations, in exact arithmetic, over scores that may be missing."""

from collections.abc import Sequence
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

Exact = Fraction | int


class Bounds(NamedTuple):
    """The least and the most that a score could be. They differ where something is missing."""

    low: Exact
    high: Exact


class Term(NamedTuple):
    bounds: Bounds
    weight: float
    optional: bool = False


MISSING = Bounds(0, 1)
PASS_MODES = ("all-pass", "any-pass", "required-pass")


@lru_cache(maxsize=4096)
def exact(number: float) -> Exact:
    """The number that a float stands for: 7/10 for 0.7, and 1/3 for a likert 2 of 4."""
    if number == int(number):
        return int(number)
    simple = Fraction(number).limit_denominator(10**6)
    return simple if abs(simple - number) <= abs(number) * 1e-15 else Fraction(repr(number))


def known(value: float) -> Bounds:
    return Bounds(exact(value), exact(value))


def combine(terms: Sequence[Term], aggregation: str, threshold: float) -> Bounds:
    weights = [exact(term.weight) for term in terms]
    worst = [term.bounds.high if term.weight < 0 else term.bounds.low for term in terms]
    best = [term.bounds.low if term.weight < 0 else term.bounds.high for term in terms]

    def apply(values: list[Exact]) -> Exact:
        if aggregation == "required-pass":
            values = [value for value, term in zip(values, terms, strict=True) if not term.optional]
        if aggregation == "any-pass":
            return int(any(value >= 1 for value in values))
        if aggregation in PASS_MODES:
            return int(bool(values) and all(value >= 1 for value in values))
        total: Exact = sum(weight * value for weight, value in zip(weights, values, strict=True))
        if aggregation == "weighted-sum":
            return total
        mean = Fraction(total) / sum(weights) if any(weights) else 0
        return int(mean >= exact(threshold)) if aggregation == "threshold" else mean

    return Bounds(apply(worst), apply(best))


def rounded(value: Exact | float) -> float:
    return round(float(value), 4) + 0.0  # adding 0.0 turns -0.0 into 0.0
