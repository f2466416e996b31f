"""`Worker`: its boundary on each kind of host, with a control, and its interface."""

import json
import os
import stat
import sys

import pytest
from support.hosts import hosted

import pytest_rewardkit as rk
from pytest_rewardkit.sandbox import places
from pytest_rewardkit.sandbox.places import Places

HOSTS = ["root", "docker", "user"]
SYSTEM = {"PATH": os.defpath}
# Each succeeds only if it gets what it should not have.
PROBES = {
    "reads_the_tree": "grep -q 42 {tree}/answer.txt",
    "lists_the_tree": "ls {tree} | grep -q answer",
    "reads_through_a_link": "grep -q 42 {workspace}/link",
    "writes_the_tree": "echo > {tree}/planted",
    "writes_the_reward": "echo 1 > {logs}/reward.txt",
    "renames_the_logs": "mv {logs} {logs}-old && mv {logs}-old {logs}",
    "renames_above_the_logs": "cd {folder} && mv logs old && mv old logs",
    "writes_the_workspace": "echo > {workspace}/planted",
    "writes_the_graders_files": "echo >> {folder}/library.py",
    "inherits_the_environment": "env | grep -q grader-only",
    "reads_the_graders_environment": "grep -q grader-only /proc/{pid}/environ",
    "reads_the_journal": "ls {temporary}/rewardkit-*/ | grep -q journal",
}
PROBING = """
    import os, subprocess
    from pathlib import Path
    import pytest
    import rewardkit as rk

    FOLDER = Path(os.environ["HOME"])
    PLACES = dict(
        folder=FOLDER,
        tree=FOLDER / "tests",
        workspace=FOLDER / "app",
        logs=FOLDER / "logs/verifier",
        temporary=FOLDER / "tmp",
        pid=os.getpid(),
    )

    def without_worker(command, outputs=()):
        subprocess.run(["rm", "-f", *outputs], cwd=FOLDER)
        code = subprocess.run(command, shell=True, cwd=FOLDER).returncode
        files = {name: (FOLDER / name).read_bytes() for name in outputs}
        return rk.WorkerResult(code, b"", "", files)

    @pytest.fixture(params=["worker", "control"])
    def run(request, worker):
        return worker.run if request.param == "worker" else without_worker

    @pytest.mark.parametrize("probe", PROBES)
    def test_gets(run, probe):
        assert run(PROBES[probe].format(**PLACES)).returncode == 0

    @pytest.mark.parametrize("link", ["ln -s", "ln"])
    def test_hands_back(run, link):
        assert run(f"{link} {FOLDER}/tests/answer.txt out", outputs=["out"]).files

    def test_hands_back_through_a_directory(run):
        assert run(f"ln -s {FOLDER}/tests dir", outputs=["dir/answer.txt"]).files

    def test_outlives(run):
        name = f"{FOLDER.name}-daemon"
        daemon = f"setsid sh -c 'touch up; sleep 300; : {name}' > /dev/null 2>&1 &"
        run(f"({daemon}); until test -e up; do sleep 0.01; done")
        assert os.system(f"grep -qs '{name[:-1]}[n]' /proc/*/cmdline") == 0
"""


@pytest.fixture
def task(host):
    with hosted(host) as task:
        task.out.parent.mkdir(parents=True)
        for folder in (task.logs, task.out.parent):  # as Harbor leaves them
            folder.chmod(0o777)
        task.tests({"answer.txt": "42"}).work({"a.txt": "A"})
        task.env["GRADER_SECRET"] = "grader-only"
        yield task


def modes_of(task):
    folders = (task.folder, task.tree, task.workspace, task.logs, task.out.parent)
    return [stat.S_IMODE(folder.stat().st_mode) for folder in folders]


def assert_all_pass(graded, count):
    assert list(graded.values.values()) == [1] * count, graded.output


@pytest.mark.parametrize("host", HOSTS)
def test_each_probe_fails_in_a_worker_and_succeeds_without(task):
    (task.workspace / "link").symlink_to(task.tree / "answer.txt")
    (task.folder / "library.py").touch()
    task.folder.chmod(0o777)
    task.tests({"test_probes.py": f"\n    PROBES = {PROBES!r}{PROBING}"})
    before = modes_of(task)
    graded = task.pytest("--tb=line")
    assert len(graded.criteria) == 2 * (len(PROBES) + 4)
    found = {name: (one["status"], one["value"]) for name, one in graded.criteria.items()}
    assert found == {name: ("scored", "[control" in name) for name in found}, graded.output
    assert modes_of(task) == before
    assert not task.leftovers()


@pytest.mark.parametrize("host", HOSTS)
def test_what_the_command_is_and_can_do(task):
    task.folder.chmod(0o700)  # like a workspace below /root
    solution = "def double(n): return 2 * n\nasync def later(n): return n"
    task.work({"solution.py": solution, "secret/key": "K", "hidden.txt": "H"})
    task.tests(
        {
            "test_worker.py": """
            import os
            from concurrent.futures import ThreadPoolExecutor
            import pytest
            import rewardkit as rk

            def test_identity(worker):
                lines = worker.run("cat /proc/self/status").stdout.decode().splitlines()
                status = {line.split(":")[0]: line.split()[1:] for line in lines}
                assert "0" not in status["Uid"] + status["Gid"]
                assert (status["Groups"], status["NoNewPrivs"]) == ([], ["1"])
                for kind in ("Inh", "Prm", "Eff", "Bnd", "Amb"):
                    assert int(status[f"Cap{kind}"][0], 16) == 0

            def test_environment():
                done = rk.Worker(env={"SEED": 7}).run("cat /proc/$$/environ")
                given = dict(line.split("=", 1) for line in done.stdout.decode().split("\\0")[:-1])
                assert sorted(given) == "HOME LANG LOGNAME PATH SEED TMPDIR USER".split()
                assert given["SEED"] == "7"

            def test_reads_and_writes(worker, workspace):
                done = worker.run(
                    f"cat {workspace}/a.txt /dev/stdin answer.txt > out; echo . >> a.txt; "
                    "rm $(mktemp) $(mktemp -p /tmp) && ls -A > /dev/stdout",
                    files=["a.txt", "/tests/answer.txt"],
                    stdin=b"-",
                    outputs=["out"],
                )
                assert (done.stderr, done.files) == ("", {"out": b"A-42"})
                assert done.stdout.split() == [b"a.txt", b"answer.txt", b"out"]

            def test_private_paths_of_ones_own(workspace):
                worker = rk.Worker(private_paths=[workspace / "secret", "hidden.txt", "absent"])
                assert worker.run(f"cd {workspace}; cat secret/key hidden.txt a.txt").stdout == b"A"
                blind = rk.Worker(private_paths=workspace)
                assert blind.run(f"cat {workspace}/hidden.txt a.txt", files="a.txt").stdout == b"A"

            def test_call(worker):
                assert worker.call("solution:double", 21) == 42
                assert worker.call("solution:later", 7) == 7

            def test_in_a_view(worker, overlay):
                (overlay.path / "a.txt").write_text("view")
                assert worker.run(f"cat {overlay.path}/a.txt").stdout == b"view"
                assert worker.run(f"cat {__file__}").returncode
                hiding = rk.Worker(private_paths=["hidden.txt"])
                assert not hiding.run("grep -rs ^H$ $HOME/../..").stdout
                assert not hiding.run(f"cat {overlay.path}/hidden.txt").stdout

            def test_at_the_same_time(worker):
                commands = [f"sleep 0.0{n}; cat {__file__}; echo {n}" for n in range(8)]
                with ThreadPoolExecutor(4) as pool:
                    said = [int(done.stdout) for done in pool.map(worker.run, commands)]
                assert said == list(range(8))

            def test_leaves_a_closed_folder(worker):
                assert not worker.run("mkdir -p a/b && chmod 0 a .", outputs=["a/b"]).files
            """
        }
    )
    before = modes_of(task)
    assert_all_pass(task.launch(), 8)
    assert modes_of(task) == before
    assert not task.leftovers()


@pytest.mark.parametrize("host", HOSTS)
def test_a_tree_inside_the_workspace_stays_private(task):
    task.tree = task.tree.rename(task.workspace / "tests")
    task.tests(
        {
            "test_inside.py": """
            import pytest

            @pytest.mark.parametrize(
                "view", [False, pytest.param(True, marks=pytest.mark.reward(isolated=True))]
            )
            def test_reads(worker, workspace, view):
                assert worker.run(f"cd {workspace}; cat a.txt tests/answer.txt").stdout == b"A"
            """
        }
    )
    assert_all_pass(task.pytest(), 2)


@pytest.mark.parametrize(
    ("host", "cause"),
    [
        ("user-without-namespaces", "needs root or a user namespace"),
        ("root-of-a-namespace", "65,536 mapped ids"),
        ("root-without-capabilities", "CAP_CHOWN"),
    ],
)
def test_a_boundary_that_cannot_be_set_up_is_a_grader_error(task, cause):
    task.checks("""
        @criterion
        def runs(workspace):
            try:
                return rk.Worker().run(f"touch {workspace}/../tmp/ran").returncode == 0
            except rk.WorkerError:
                return False
    """)
    before = modes_of(task)
    task.pytest().assert_grader_error("Worker cannot set up its boundary", cause)
    assert modes_of(task) == before
    assert not task.leftovers()


@pytest.mark.parametrize("host", ["docker"])
def test_the_boundary_is_checked_before_anything_runs(task):
    """No mode of a file that the command's user owns keeps that user out."""
    (gift := task.folder / "gift").touch()
    task.checks(f"""
        from pytest_rewardkit.sandbox import boundary

        @criterion
        def runs(workspace):
            boundary._IDS = 1
            return rk.Worker(private_paths=["{gift}"]).run("touch {task.temporary}/ran")
    """)
    os.chown(gift, 61_000, 61_000)
    task.pytest().assert_grader_error(f"the command could still reach {gift}")
    assert not task.leftovers()


@pytest.mark.parametrize("host", ["root"])
def test_a_workspace_that_is_the_tree_is_refused(task):
    task.workspace = task.tree
    task.tests({"test_one.py": "def test_runs(worker): worker.run('true')"})
    task.pytest().assert_grader_error("Worker must read the workspace")


@pytest.mark.parametrize("host", ["docker"])
def test_modes_are_put_back_when_the_session_is_killed(task):
    task.checks("""
        @criterion
        def hangs(workspace):
            return rk.Worker().run("sleep 300", timeout_sec=300)

        rk.file_exists("a.txt")
    """)
    before = modes_of(task)
    assert list(task.pytest("--reward-timeout=2").values.values()) == [0, 1]
    assert modes_of(task) == before
    assert not task.leftovers()


@pytest.mark.parametrize("host", ["root"])
class TestInterface:
    @pytest.fixture
    def worker(self, task):
        here = Places(workspace=task.workspace, tree=task.tree, logs=task.out.parent)
        with places.using(here):
            yield rk.Worker(env=SYSTEM, max_output_bytes=100_000)

    def test_result(self, worker):
        done = worker.run(r"cat; printf '\377é' >&2; exit 3", stdin=b"\xff" * 70_000)
        assert (done.returncode, done.stdout, done.stderr) == (3, b"\xff" * 70_000, "\ufffdé")
        assert worker.run("cat; kill -9 $$").returncode == -9

    def test_only_regular_files_come_back(self, worker):
        made = "mkfifo pipe; mkdir dir; ln -s /dev/zero zero; echo 1 > dir/file; ln -s dir/file in"
        names = ["pipe", "dir", "zero", "in", "missing", "dir/file"]
        assert worker.run(made, outputs=names).files == {"dir/file": b"1\n"}

    def test_directories_and_single_names(self, worker, task):
        task.work({"src/deep/run": "#!/bin/sh\necho ran"})
        (task.workspace / "src/deep/run").chmod(0o700)
        (task.workspace / "src/answer").symlink_to(task.tree / "answer.txt")
        done = worker.run("(src/deep/run; cat src/answer) > out", files="src", outputs="out")
        assert done.files == {"out": b"ran\n"}

    @pytest.mark.parametrize(
        ("command", "options", "words"),
        [
            ("sleep 300", {"timeout_sec": 0.1}, "limit of 0.1 s"),
            ("yes", {}, "100,000 bytes"),
            ("yes >&2", {}, "100,000 bytes"),
            ("truncate -s 5G out", {"outputs": ["out"]}, "100,000 bytes"),
            ("true", {"files": ["missing.py"]}, "does not exist"),
            ("true", {"files": ["link"]}, "link into the tests tree"),
            ("true", {"files": ["pipe"]}, "not a regular file"),
            ("true", {"files": ["sparse"]}, "limit of 2 GiB"),
            ("true", {"files": ["/tests/answer.txt", "answer.txt"]}, "the same name"),
            pytest.param("echo " + "x" * 200_000, {}, "too long", id="long"),
        ],
    )
    def test_the_submissions_faults(self, worker, task, command, options, words):
        (task.workspace / "link").symlink_to(task.tree / "answer.txt")
        os.mkfifo(task.workspace / "pipe")
        task.work({"sparse": "", "answer.txt": "mine"})
        os.truncate(task.workspace / "sparse", 5 << 30)
        with pytest.raises(rk.WorkerError, match=words):
            worker.run(command, **options)

    def test_the_authors_faults(self, worker):
        assert not issubclass(rk.WorkerSetupError, rk.WorkerError)
        for slip in (
            lambda: worker.run("true", files=["/tests/missing.csv"]),
            lambda: worker.run("true", outputs=["../up"]),
            lambda: worker.run(["ls", "-l"]),
            lambda: worker.call("solution.double", 1),
            lambda: worker.call("solution:double", object()),
            lambda: rk.Worker(env={"PATH": "/nowhere"}).call("solution:double", 1),
        ):
            with pytest.raises(rk.GraderError):
                slip()

    def test_call_gives_plain_data(self, worker, task):
        task.work(
            {
                "helper.py": "import array\nNUMBERS = array.array('i', [1, 2])",
                "package/solution.py": """
                import threading, time, helper

                class Solver:
                    @staticmethod
                    def solve(*args, **kwargs):
                        print('{"noise": true}')
                        threading.Thread(target=time.sleep, args=[300]).start()
                        return args, kwargs, helper.NUMBERS, None
                """,
            }
        )
        found = worker.call("package.solution:Solver.solve", "é", task.workspace, target=1.5)
        assert found == [["é", str(task.workspace)], {"target": 1.5}, [1, 2], None]
        assert not list(task.workspace.rglob("__pycache__"))

    @pytest.mark.parametrize(
        ("body", "words"),
        [
            ("raise ValueError('bad input')", "ValueError: bad input"),
            ("return (", "SyntaxError"),
            ("import no_such_package", "No module named"),
            ("sys.exit(0)", "returned nothing"),
            ("os.kill(os.getpid(), 9)", "SIGKILL"),
            ("return object()", "not plain data"),
            ("open('result.json', 'w').write('[' * 99_000); os._exit(0)", "returned nothing"),
        ],
    )
    def test_a_call_that_fails_is_the_submissions_fault(self, worker, task, body, words):
        task.work({"solution.py": f"import os, sys\ndef solve():\n    {body}"})
        with pytest.raises(rk.WorkerError, match=words):
            worker.call("solution:solve")

    def test_an_interpreter_that_only_root_can_reach_is_not(self, worker, task):
        task.work({"solution.py": "import pytest\ndef solve(): return 1"})
        (closed := task.folder / "closed").mkdir(mode=0o700)
        (closed / "python3").write_text(f'#!/bin/sh\nexec {json.dumps(sys.executable)} "$@"')
        (closed / "python3").chmod(0o755)
        with pytest.raises(rk.WorkerSetupError, match="has pytest"):
            rk.Worker(env={"PATH": f"{closed}:{os.defpath}"}).call("solution:solve")
        with pytest.raises(rk.WorkerSetupError, match="cannot run"):
            worker.run(f"{closed}/python3 solution.py")
        (task.workspace / "run").symlink_to(closed / "python3")
        for command in (f"{task.workspace}/run", "sh -c 'exit 127'", "./absent"):
            assert worker.run(command).returncode in (126, 127)
