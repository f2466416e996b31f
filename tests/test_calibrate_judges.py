"""`calibrate` with judges that are no LLM, and over a Harbor job."""

from support.agents import YES, agent_file, answer, put_on_path
from support.batch import Batch
from support.calibration import Calibrated, calibrate
from support.hosts import need_mounts
from support.models import jev_answer
from support.task import BIN, write_files

OWN_AGENT = """
    import json, os

    @rk.register_agent
    class Own(rk.AgentBackend):
        name = "own"

        async def run(self, prompt, schema, label):
            score = "yes" if os.path.exists(f"{self.cwd}/built") else "no"
            return rk.AgentAttempt(output=json.dumps({"score": score, "reasoning": "looked"}))

    rk.command_succeeds("cp source built")
"""


def test_jev_is_compared_by_its_nearest_level(task, model):
    task.env |= model.env_of_other_providers
    level = 'name = "level"\ndescription = "How good"\ntype = "rubric"\nlevels = ["x", "y", "z"]'
    task.tests({"j.toml": f'[judge]\njudge = "jev"\nfiles = ["out.txt"]\n[[criterion]]\n{level}'})
    model.script = lambda request: {
        key: jev_answer(question, 1.9 if "GOOD" in request.text else 0.2)
        for key, question in request.body["questions"].items()
    }
    done = calibrate(task, {"a": "GOOD", "b": "poor"}, [["a", "level", 2], ["b", "level", 0]])
    figures = done.criteria["level"]
    assert figures["confusion"] == [[1, 0, 0], [0, 0, 0], [0, 0, 1]]
    assert (figures["exact"], figures["disagreements"]) == (1, [])


def test_the_trees_own_agent_sees_what_the_checks_made_in_each_trial_of_a_job(task):
    need_mounts()
    task.checks(OWN_AGENT).tests({"j.toml": agent_file("own", "", ["builds"])})
    batch, app = Batch(task), [("/app", "artifacts/app", "directory", "ok")]
    batch.trial("t__a", {"artifacts/app/source": ""}, app)
    batch.trial("t__b", {"artifacts/app/other": ""}, app)
    labels = "submission,criterion,label\nt__a,builds,yes\nt__b,builds,no"
    write_files(task.folder, {"labels.csv": labels})
    options = ["--labels", task.folder / "labels.csv", "--out", batch.out, "--perturb"]
    ran = task.run([BIN / "pytest-rewardkit", "calibrate", task.tree, batch.saved, *options])
    done = Calibrated(ran.code, ran.output, batch.out)
    figures = done.criteria["builds"]
    assert (figures["kind"], figures["kappa"], done.document["calls"]) == ("agent", 1, 2)


def test_an_agents_version_is_recorded_though_the_last_session_did_not_ask_it(task, model):
    put_on_path(task, "fx")
    task.env["SCRIPT_URL"] = model.url
    model.script = lambda request: answer(YES)
    task.tests({"j.toml": agent_file("fx", 'files = ["out.txt"]', ["good"])})
    done = calibrate(task, {"a": "text", "b": {}}, [["a", "good", "yes"], ["b", "good", "no"]])
    assert done.criteria["good"]["version"] == "1.2.3"
