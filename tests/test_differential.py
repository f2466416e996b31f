"""The same random trees, graded by us and by harbor-rewardkit."""

import functools
import json
import re
import subprocess
import sys
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from support import forked_runs
from support.random_trees import RandomTree, fill_workspace
from support.task import criteria_in, tool, write_files

from pytest_rewardkit.criteria import BUILT_INS

TREES, BATCHES = 240, 2


@pytest.fixture
def url(task):
    handler = functools.partial(SimpleHTTPRequestHandler, directory=task.workspace)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def as_the_rubric_says(request):
    answers = dict(re.findall(r"<(\d)=([\w.]+)>", request.text))

    def score(key, schema):
        answer = answers[re.search(r"\d", key)[0]] if key else next(iter(answers.values()))
        return answer if answer.isalpha() else json.loads(answer)

    return request.verdict(score)


def results(folder):
    assert (folder / "reward.json").exists(), (folder / "log").read_text()
    details = json.loads((folder / "reward-details.json").read_text())
    criteria = {
        (key, found["name"], round(found["value"], 4), found["weight"])
        for key, detail in details.items()
        for found in criteria_in(detail)
    }
    return json.loads((folder / "reward.json").read_text()), criteria


@pytest.mark.parametrize("batch", range(BATCHES))
def test_keys_values_and_criteria_agree(task, model, url, batch):
    model.script = as_the_rubric_says
    fill_workspace(task.workspace)
    seeds = range(batch, TREES, BATCHES)
    trees = {seed: RandomTree(seed, task.workspace, url, judges=seed % 5 == 0) for seed in seeds}
    everything = "".join(text for tree in trees.values() for text in tree.files.values())
    assert all(f"rk.{name}(" in everything for name in BUILT_INS)
    for grader, python in (("peer", tool("peer/bin/python")), ("launcher", sys.executable)):
        jobs, asked = [], len(model.requests)
        for seed, tree in trees.items():
            write_files(root := task.tree / str(seed), tree.files)
            (out := task.logs / grader / str(seed)).mkdir(parents=True)
            arguments = [root, "--workspace", task.workspace, "--output", out / "reward.json"]
            jobs.append({"cwd": out, "log": out / "log", "arguments": arguments, "judged": True})
        (listed := task.folder / "jobs.json").write_text(json.dumps(jobs, default=str))
        command = [python, "-P", forked_runs.__file__, grader, listed]
        subprocess.run(command, env=task.environment(), check=True)
        assert len(model.requests) > asked
    for seed in seeds:
        theirs, ours = (results(task.logs / grader / str(seed)) for grader in ("peer", "launcher"))
        # The peer rounds each inner score to 4 places, and weights multiply that.
        assert theirs[1]
        assert ours[0] == pytest.approx(theirs[0], abs=1e-3), task.tree / str(seed)
        assert {found for found in ours[1] if found[0] in {key for key, *_ in theirs[1]}} == theirs[
            1
        ]
