"""How well two series of ratings agree. None stands for a statistic that is undefined."""

import random
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

Pair = tuple[float, float]  # the label, then the verdict
Tally = Counter[Pair]
Statistic = Callable[[Tally], float | None]

RESAMPLES = 1000
CONFIDENCE = 0.95


def _mean(tally: Tally, of: Callable[[float, float], float]) -> float | None:
    if not tally:
        return None
    return sum(count * of(*pair) for pair, count in tally.items()) / tally.total()


def exact(tally: Tally) -> float | None:
    return _mean(tally, lambda label, verdict: label == verdict)


def within_one(tally: Tally) -> float | None:
    return _mean(tally, lambda label, verdict: abs(label - verdict) <= 1)


def drift(tally: Tally) -> float | None:
    """Positive where the verdicts are higher than the labels."""
    return _mean(tally, lambda label, verdict: verdict - label)


def mean_error(tally: Tally) -> float | None:
    return _mean(tally, lambda label, verdict: abs(verdict - label))


def kappa(tally: Tally) -> float | None:
    """Cohen's."""
    return _beyond_chance(tally, lambda label, verdict: label != verdict)


def weighted_kappa(tally: Tally) -> float | None:
    """With quadratic weights over the whole scale, whichever of its points were used."""
    return _beyond_chance(tally, lambda label, verdict: (label - verdict) ** 2)


def _beyond_chance(tally: Tally, cost: Callable[[float, float], float]) -> float | None:
    labels: Counter[float] = Counter()
    verdicts: Counter[float] = Counter()
    for (label, verdict), count in tally.items():
        labels[label] += count
        verdicts[verdict] += count
    by_chance = sum(
        labels[label] * verdicts[verdict] * cost(label, verdict)
        for label in labels
        for verdict in verdicts
    )
    if not by_chance:  # both sides gave one and the same answer throughout
        return None
    observed = sum(count * cost(*pair) for pair, count in tally.items())
    return 1 - observed * tally.total() / by_chance


def confusion(tally: Tally, points: Sequence[float]) -> list[list[int]]:
    """A row for each label, a column for each verdict."""
    return [[tally[label, verdict] for verdict in points] for label in points]


def quantile(ordered: Sequence[float], share: float) -> float:
    """Interpolated in a line between the two nearest values."""
    below, rest = divmod(share * (len(ordered) - 1), 1)
    low, high = ordered[int(below)], ordered[min(int(below) + 1, len(ordered) - 1)]
    return low + (high - low) * rest


def intervals(tally: Tally, statistics: Mapping[str, Statistic]) -> dict[str, Pair | None]:
    """Percentile bootstrap, from the resamples for which each statistic is defined."""
    pairs = sorted(tally.elements())
    draw = random.Random(0).choices  # equal data give equal intervals, in any order
    found: dict[str, list[float]] = {name: [] for name in statistics}
    for _ in range(RESAMPLES if len(pairs) > 1 else 0):
        resample = Counter(draw(pairs, k=len(pairs)))
        for name, statistic in statistics.items():
            if (value := statistic(resample)) is not None:
                found[name].append(value)
    return {name: _middle(sorted(values)) if values else None for name, values in found.items()}


def _middle(ordered: Sequence[float]) -> Pair:
    tail = (1 - CONFIDENCE) / 2
    return quantile(ordered, tail), quantile(ordered, 1 - tail)
