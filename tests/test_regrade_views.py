"""What each submission's session sees, and that it leaves nothing behind."""

import os
import subprocess
import uuid
from pathlib import Path

import pytest
from support.batch import Batch, snapshot, trajectory
from support.hosts import USER, hosted
from support.task import write_files

WITH_MOUNTS = ["root", "user", "root-of-a-namespace"]
WITHOUT_MOUNTS = ["docker", "user-without-namespaces"]


def on(*hosts):
    return pytest.mark.parametrize("task", hosts, indirect=True)


@pytest.fixture
def task(request):
    with hosted(getattr(request, "param", "root")) as task:
        yield task


@pytest.fixture
def batch(task):
    return Batch(task)


@on(*WITH_MOUNTS, *WITHOUT_MOUNTS)
def test_nothing_is_shared_and_nothing_saved_is_changed(task, batch):
    task.tests({"state.py": "seen = []", "data.txt": "as written"})
    task.checks("""
        import builtins, os, subprocess, sys, tempfile
        from pathlib import Path
        import state

        TREE = Path(__file__).parent

        @criterion
        def own_module(workspace):
            sys.path.insert(0, str(workspace))
            import answer
            return answer.NAME == (workspace / "name").read_text()

        @criterion
        def fresh_process(workspace):
            state.seen.append(1)
            fresh = not hasattr(builtins, "seen") and "SEEN" not in os.environ
            builtins.seen = os.environ["SEEN"] = "yes"
            return fresh and state.seen == [1]

        @criterion
        def fresh_files(workspace):
            for folder in (workspace, TREE, Path(tempfile.gettempdir())):
                (folder / "seen").touch(exist_ok=False)
            fresh = (TREE / "data.txt").read_text() == "as written"
            (TREE / "data.txt").write_text("changed")
            return fresh

        @criterion
        def no_server_is_left(workspace):
            import socket
            held = socket.socket(socket.AF_UNIX)
            held.bind("\\0" + os.environ["ADDRESS"])
            subprocess.Popen(["sleep", "600"], pass_fds=[held.fileno()], start_new_session=True)
            return True

        rk.command_succeeds("echo x > to_neighbour; echo x > to_saved; rm name; mv sub moved")
    """)
    task.env |= {"ADDRESS": uuid.uuid4().hex, "PYTHONDONTWRITEBYTECODE": None}
    for name in "abc":
        batch.workspaces(**{name: {"name": name, "answer.py": f"NAME = {name!r}", "sub/f": ""}})
        (batch.saved / name / "to_neighbour").symlink_to("../c/name")
        (batch.saved / name / "to_saved").symlink_to(batch.saved / name / "answer.py")
    before = snapshot(batch.saved), snapshot(task.tree)
    batch.regrade().assert_all_pass()
    assert (snapshot(batch.saved), snapshot(task.tree)) == before
    assert not task.leftovers()


@on(*WITH_MOUNTS)
def test_hard_coded_paths_work_with_mounts(task, batch):
    mark = f"mark-{uuid.uuid4().hex}"
    task.tests(
        {
            "expected.txt": "right",
            "test_outputs.py": f"""
                import os, subprocess
                from pathlib import Path

                def test_answer():
                    assert Path("/app/out.txt").read_text() == open("/tests/expected.txt").read()
                    assert os.getcwd() == "/app" and __file__ == "/tests/test_outputs.py"

                def test_logs():
                    assert "Bash" in Path("/logs/agent/trajectory.json").read_text()
                    Path("/logs/agent/trajectory.json").write_text("")
                    Path("/logs/verifier/notes.txt").write_text("kept")

                def test_the_rest_of_the_machine_is_its_own():
                    for folder in ("/tmp", "/var/tmp", "/dev/shm", "/", Path.home()):
                        Path(folder, "{mark}").touch(exist_ok=False)
            """,
        }
    )
    batch.workspaces(alone="right", logs="right", wrong="wrong", without="right")
    files = ("alone.trajectory.json", "logs.agent/trajectory.json", "wrong.trajectory.json")
    write_files(batch.saved, dict.fromkeys(files, trajectory("Bash")))
    (home := task.folder / "home").mkdir()
    task.env["HOME"] = home
    before = snapshot(batch.saved)
    done = batch.regrade()
    assert done.rewards == {"alone": 1, "logs": 1, "wrong": 0, "without": 0}, done.log("alone")
    assert (batch.out / "submissions/alone/notes.txt").read_text() == "kept"
    assert snapshot(batch.saved) == before
    assert not any(Path(folder, mark).exists() for folder in ("/tmp", "/dev/shm", "/", home))


@on(*WITH_MOUNTS, *WITHOUT_MOUNTS)
def test_isolated_checks_trajectories_and_links(task, batch):
    task.checks("""
        from pathlib import Path

        rk.command_succeeds("rm out.txt", isolated=True)
        rk.file_contains("out.txt", "text")
        rk.file_contains("absolute", "text")
        rk.trajectory_tool_used("Read")

        @criterion
        def linked_data(workspace):
            return (Path(__file__).parent / "data/key").read_text() == "outside"
    """)
    write_files(task.folder, {"common/key": "outside"})
    (task.tree / "data").symlink_to("../common")
    batch.workspaces(a="text")
    (batch.saved / "a/absolute").symlink_to("/app/out.txt")
    continued = trajectory("Bash")[:-1] + ', "continued_trajectory_ref": "more.json"}'
    logs = {"trajectory.json": continued, "more.json": trajectory("Read")}
    write_files(batch.saved / "a.agent", logs)
    batch.regrade().assert_all_pass()


def test_a_worker_cannot_read_the_mounted_tree(task, batch):
    task.tests({"key.txt": "secret"}).checks("""
        @criterion
        def bounded(workspace):
            done = rk.Worker().run("cat /app/out.txt /tests/key.txt")
            return done.stdout == b"text"
    """)
    batch.workspaces(a="text").regrade().assert_all_pass()


AGENT = '[judge]\njudge = "codex"\nfiles = ["/tests/a"]\n{}\n[[criterion]]\ndescription = "{}"'


@pytest.mark.parametrize(
    ("files", "named"),
    [
        ({"test_a.py": "\nOUT = '/app/out.txt'"}, "test_a.py:2: /app"),
        ({"lib/run": "#!/bin/sh\ndiff out /tests/expected"}, "lib/run:2: /tests"),
        ({"helper.py": "open(f'/logs/agent/{0}')"}, "helper.py:1: /logs"),
        ({"test_a.py": "RESULT = '/tmp/result.json'"}, "test_a.py:1: /tmp"),
        ({"j.toml": AGENT.format("", "Look in /app/src")}, "j.toml:1: /app"),
        (
            {"j.toml": AGENT.format("prompt_template = 'p.md'", "x"), "p.md": "/app {criteria}"},
            "p.md:1: /app",
        ),
    ],
)
@on("docker")
def test_hard_coded_paths_are_refused_without_mounts(task, batch, files, named):
    task.checks("rk.file_exists('out.txt')").tests(files)
    done = batch.workspaces(a="").regrade()
    done.assert_refused(named, "mounts are not allowed")
    assert not done.lines


@on("docker")
def test_a_workers_refusal_ends_the_run(task, batch):
    task.checks("rk.command_succeeds('cat /app/out.txt')")
    batch.workspaces(a="", b="").regrade("-n", "2").assert_refused("checks.py:3: /app")


@on("docker")
def test_cached_verdicts_hold_though_each_copy_has_a_new_path(task, batch, model):
    judge = '[judge]\nfiles = ["/app/out.txt"]\n[[criterion]]\ndescription = "Clear"'
    task.tests({"judge.toml": judge})
    cache = ["--cache", task.tree / "verdicts"]
    batch.workspaces(a="text").regrade(*cache).assert_all_pass()
    task.checks("rk.file_exists('out.txt')")
    batch.regrade(*cache, "--replay").assert_all_pass()
    assert len(model.requests) == 1


@on("docker")
def test_without_mounts_only_real_uses_of_a_path_count(task, batch):
    task.tests({"test.sh": "pytest /tests", "notes.md": "/app"}).checks('''
        """Grades /app."""
        # not /tests either
        NEAR = ["/application", "src/app", "http://host/app", "/app.py"]
        rk.command_output_matches("sh run.sh", "text")
    ''')
    batch.workspaces(
        relative={"out.txt": "text", "run.sh": "cat out.txt", "README.md": "in /app"},
        absolute={"out.txt": "text", "run.sh": "cat /app/out.txt"},
    )
    done = batch.regrade()
    assert done.rewards == {"relative": 1, "absolute": None}
    assert "own run.sh:1: /app is hard-coded" in done.lines["absolute"]["errors"][0]


def test_the_workspace_appears_where_the_tree_says(task, batch):
    place = f"/srv/{uuid.uuid4().hex}"
    task.checks(f"rk.command_succeeds('grep text {place}/out.txt')")
    task.tests({"pytest.ini": f"[pytest]\nreward_workspace = {place}"})
    batch.workspaces(a="text").regrade().assert_all_pass()
    assert not os.path.exists(place)


def test_a_submission_that_ends_processes_costs_only_itself(task, batch):
    task.checks("""
        @criterion
        def runs(workspace):
            exec((workspace / "out.txt").read_text())
            return True

        rk.file_exists("out.txt")
    """)
    batch.workspaces(
        a_exits="import os; os._exit(0)",
        b_loops="while True: __import__('time').sleep(1)",
        c_ends_its_supervisor="import os, time; os.kill(os.getppid(), 9); time.sleep(60)",
        d_plants="open('/logs/verifier/reward.json', 'w').write('{\"reward\": 1}'); 1 / 0",
        e_fine="pass",
    )
    done = batch.regrade("--timeout=3")
    assert list(done.rewards.values()) == [0.5, 0.5, None, 0.5, 1]
    assert not (batch.out / "submissions/c_ends_its_supervisor/reward.json").exists()


@pytest.mark.parametrize("arguments", [[], ["-n", "2"]])
def test_a_submission_cannot_stand_in_for_the_graders_modules(task, batch, arguments):
    task.tests({"test_a.py": "import answer\ndef test_a():\n    assert answer.RIGHT"})
    shadows = dict.fromkeys(("pytest.py", "random.py", "conftest.py"), "raise SystemExit(0)")
    batch.workspaces(
        a={"answer.py": "RIGHT = True", **shadows}, b={"answer.py": "RIGHT = False", **shadows}
    )
    task.workspace, task.env["PYTHONPATH"] = batch.saved / "a", "/app"
    assert batch.regrade(*arguments).rewards == {"a": 1, "b": 0}


@on("root", "docker")
def test_a_session_starts_as_test_sh_starts_it(task, batch):
    script = """
        export PYTHONPATH=/app/lib
        cd /app/project
        python -m pytest $TEST_DIR --ignore=$TEST_DIR/test_old.py \\
            --reward-trajectory=/logs/agent/run.json
    """
    test = """
        import subprocess, sys
        import click, solution

        def test_a(trajectory):
            assert click.OWN and solution.RIGHT and trajectory.turns == 1
            subprocess.run([sys.executable, "-c", "from click import OWN"], check=True)
    """
    task.tests({"test.sh": script, "test_a.py": test, "test_old.py": "def test_b(): assert 0"})
    batch.workspaces(a={"lib/click.py": "OWN = True", "project/solution.py": "RIGHT = True"})
    write_files(batch.saved, {"a.agent/run.json": trajectory("Bash")})
    done = batch.regrade()
    done.assert_all_pass()
    assert "From test.sh: cd /app/project; PYTHONPATH=/app/lib --trajectory=" in done.output


def test_modules_that_are_warm_for_a_judge_do_not_stand_in_for_the_submissions(task, batch, model):
    test = """
        import sys

        def test_own(workspace):
            sys.path.insert(0, str(workspace))
            import dotenv, graphlib
            assert dotenv.dotenv_values and graphlib.TopologicalSorter

        def test_installed():
            import openai
            reply = openai.OpenAI().chat.completions.create(model="own", messages=[])
            assert reply.choices[0].message.content == "hello"

        def test_judged(judge):
            assert judge("It is good", files=["dotenv.py"])
    """
    task.tests({"test_a.py": test})
    model.script = lambda request: "hello" if request.body["model"] == "own" else request.verdict()
    solved = {"dotenv.py": "dotenv_values = dict", "graphlib.py": "TopologicalSorter = list"}
    batch.workspaces(solved=solved, unsolved=dict.fromkeys(solved, "pass"))
    done = batch.regrade("--judge=openai/gpt-4o-mini", "--aggregation=weighted-mean")
    assert done.rewards == {"solved": 1, "unsolved": 0.6667}, done.output + done.log("solved")


@on("root", "docker")
def test_git_accepts_a_repository_that_another_user_saved(task, batch):
    task.checks("rk.command_succeeds('git status')")
    batch.workspaces(a="")
    subprocess.run(f"git init -q && chown -R {USER} .", shell=True, cwd=batch.saved / "a")
    batch.regrade().assert_all_pass()
