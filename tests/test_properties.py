"""What must hold for every tree."""

import random

import pytest
from support.random_trees import MODES, RandomTree, fill_workspace

from pytest_rewardkit.report.outcome import conclude
from pytest_rewardkit.scoring.plan import Component, Planner
from pytest_rewardkit.scoring.rules import DirectoryRules
from pytest_rewardkit.scoring.score import Score
from pytest_rewardkit.scoring.tables import convert
from pytest_rewardkit.settings import Settings

SHUFFLE = """
import random, pytest
@pytest.hookimpl(wrapper=True)
def pytest_collection_finish(session):
    yield
    random.Random({seed}).shuffle(session.items)
"""


@pytest.mark.parametrize("seed", range(3))
def test_order_and_workers_never_change_the_reward(task, unused_tcp_port, seed):
    fill_workspace(task.workspace)
    url = f"http://127.0.0.1:{unused_tcp_port}"
    for part in range(8):
        tree = RandomTree(8 * seed + part, task.workspace, url, judges=False, under=f"part{part}/")
        task.tests(tree.files)
    task.checks("import os\n@criterion\ndef dies(w): os._exit(0)\nrk.file_exists('.')", "odd.py")
    in_order = task.launch()
    assert len(set((in_order.rewards or {}).values())) > 2, in_order.output
    assert task.launch("-n", "2").rewards == in_order.rewards
    assert (
        task.tests({"conftest.py": SHUFFLE.format(seed=seed)}).launch().rewards == in_order.rewards
    )


def random_plan(chance):
    """With negative weights at every level, and gates."""
    components, rules = [], {}

    def rule():
        mode = chance.choice([*MODES, *["weighted-sum"] * 4])
        return {"aggregation": mode}, [0, 0.5, 1, 3, *([-1, -2] if mode == "weighted-sum" else [])]

    def directory(path, depth):
        table = {"scoring": {}}
        names = [f"part{number}" for number in range(chance.randint(1, 3))]
        for name in names:
            if depth and chance.random() < 0.5:
                directory(f"{path}{name}/", depth - 1)
                continue
            table["scoring"][name], weights = rule()
            criteria = [
                Score(name=str(n), nodeid=f"{path}{name}::{n}", weight=chance.choice(weights))
                for n in range(chance.randint(1, 3))
            ]
            components.append(Component(file=f"{path}{name}.py", criteria=criteria))
        own, weights = rule()
        own |= {"weights": {name: chance.choice(weights) for name in names}}
        table["reward"] = [own if path else {**own, "name": "reward"}]
        if len(names) > 1 and chance.random() < 0.4:
            table["requires"] = {names[1]: [names[0]]}
        rules[path.rstrip("/")] = convert(table, DirectoryRules, "reward.toml")

    directory("", 3)
    return Planner(components, rules).plan(), components


def test_an_error_never_raises_a_reward():
    compared = lowered = 0
    for seed in range(600):
        plan, components = random_plan(chance := random.Random(seed))
        scores = {
            planned.nodeid: planned.scored(chance.choice([0, 0.3, 1, 1, 1]), None)
            for component in components
            for planned in component.criteria
        }
        before = conclude(plan, scores, {}, Settings()).rewards
        for nodeid in chance.sample(sorted(scores), k=min(4, len(scores))) if before else ():
            scores[nodeid] = scores[nodeid].missing("it crashed")
            after = conclude(plan, scores, {}, Settings()).rewards
            assert after.keys() <= before.keys(), seed
            assert all(after[key] <= before[key] for key in after), seed
            compared, lowered, before = compared + 1, lowered + (after != before), after
    assert compared > 1000
    assert lowered > 300
