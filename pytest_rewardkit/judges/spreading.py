"""Which files to keep when there are too many: a crowded folder must not push out the others."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import PurePath


def fair_order(paths: Sequence[str | PurePath]) -> list[int]:
    """Their positions, such that the sub-folders of each folder take turns."""
    own: dict[tuple[str, ...], list[int]] = defaultdict(list)
    for position, path in enumerate(paths):
        own[PurePath(path).parts[:-1]].append(position)
    queues = {folder: [positions] for folder, positions in own.items()}
    for depth in range(max(map(len, own), default=0), 0, -1):
        for folder in [found for found in queues if len(found) == depth]:
            queues.setdefault(folder[:-1], []).append(_in_turn(queues.pop(folder)))
    return _in_turn(queues.get((), []))


def _in_turn(queues: list[list[int]]) -> list[int]:
    return [found for _, found in sorted(pair for queue in queues for pair in enumerate(queue))]
