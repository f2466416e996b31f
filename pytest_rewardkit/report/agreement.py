"""How well two series of ratings agree. None stands for a statistic that is undefined."""

import functools
import random
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence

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


def false_positive_rate(tally: Tally) -> float | None:
    """Of the cases labelled no, the share with the verdict yes."""
    return _wrong_share(tally, 0)


def false_negative_rate(tally: Tally) -> float | None:
    return _wrong_share(tally, 1)


def _wrong_share(tally: Tally, label: int) -> float | None:
    wrong, right = tally[label, 1 - label], tally[label, label]
    return wrong / (wrong + right) if wrong + right else None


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


def histogram(values: Iterable[float], low: float, high: float, bins: int) -> list[int]:
    """Each bin holds its lower edge, and the last its upper edge too."""
    counts = [0] * bins
    for value in values:
        counts[min(int(round((value - low) / (high - low) * bins, 9)), bins - 1)] += 1
    return counts


def intervals(
    clusters: Iterable[Iterable[Pair]], statistics: Mapping[str, Statistic]
) -> dict[str, Pair | None]:
    """Percentile bootstrap of whole clusters, from the resamples where a statistic is defined."""
    ordered = tuple(sorted(tuple(sorted(cluster)) for cluster in clusters))
    return dict(zip(statistics, _bootstrap(ordered, tuple(statistics.values())), strict=True))


@functools.lru_cache(maxsize=1024)  # criteria and groups with few labels often have equal ones
def _bootstrap(
    clusters: tuple[tuple[Pair, ...], ...], statistics: tuple[Statistic, ...]
) -> list[Pair | None]:
    kinds = list(counts := Counter(clusters))
    numbers = [number for number, count in enumerate(counts.values()) for _ in range(count)]
    draw = random.Random(0).choices  # equal data give equal intervals
    resamples = Counter(
        frozenset(Counter(draw(numbers, k=len(numbers))).items())
        for _ in range(RESAMPLES if len(numbers) > 1 else 0)
    )
    found: list[list[float]] = [[] for _ in statistics]
    for resample, times in resamples.items():
        tally: Tally = Counter()
        for number, count in resample:
            for pair in kinds[number]:
                tally[pair] = tally.get(pair, 0) + count
        for values, statistic in zip(found, statistics, strict=True):
            if (value := statistic(tally)) is not None:
                values += [value] * times
    return [_middle(sorted(values)) if values else None for values in found]


def _middle(ordered: Sequence[float]) -> Pair:
    tail = (1 - CONFIDENCE) / 2
    return quantile(ordered, tail), quantile(ordered, 1 - tail)
