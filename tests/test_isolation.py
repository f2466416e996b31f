"""Isolated views, on each backend for real."""

import os
import signal
import time

import pytest
from support.hosts import hosted

from pytest_rewardkit.sandbox.listings import content_digest

MOUNTED = {
    "root": "overlayfs",
    "user": "overlayfs",
    "root-of-a-namespace": "overlayfs",
    "stacked-overlays": "fuse-overlayfs",
    "volume-in-workspace": "copy",
}
COPIED = {"docker": "copy", "user-without-namespaces": "copy"}
BACKENDS = MOUNTED | COPIED
UNCHANGED = """
    @criterion
    def unchanged(workspace):
        files = {str(path.relative_to(workspace)) for path in workspace.rglob("*.txt")}
        assert files == {"a.txt", "data/b.txt"}
        return (workspace / "a.txt").read_text() + (workspace / "data/b.txt").read_text() == "AB"
"""


@pytest.fixture
def task(host):
    with hosted(host) as task:
        task.work({"a.txt": "A", "data/b.txt": "B"})
        (task.workspace / "absolute").symlink_to(task.workspace / "a.txt")
        task.env["REAL"] = task.workspace
        yield task


def assert_all_pass(graded, count):
    assert list(graded.values.values()) == [1] * count, graded.output


@pytest.mark.parametrize("host", BACKENDS)
def test_a_view_shows_the_workspace_and_throws_writes_away(task, host):
    (task.folder / "outside").write_text("O")
    (task.workspace / "out").symlink_to("../outside")
    (task.workspace / "round").symlink_to(f"../../{task.folder.name}/app/a.txt")
    (task.workspace / "dangling").symlink_to("nowhere")
    os.mkfifo(task.workspace / "pipe")
    task.work({"run, it: é\n": "#!/bin/sh\necho ran"})
    (task.workspace / "run, it: é\n").chmod(0o755)
    task.checks(
        """
    import asyncio, os

    rk.command_succeeds("echo x > new.txt && rm -r a.txt data/*", isolated=True, name="command")
    rk.command_output_matches("cat a.txt out round; ./run*", "AOAran", isolated=True, name="fresh")
    rk.command_succeeds("test -p pipe -a -L dangling", isolated=True, name="odd_files")

    @criterion(shared=True)
    def writes(workspace, path):
        os.chdir(workspace / "data")
        with open(path, "w") as file:
            file.write("changed")
        return (workspace / "a.txt").read_text() == "changed"

    rk.writes("../a.txt", isolated=True)
    rk.writes("../absolute", isolated=True)
    rk.writes("../round", isolated=True)

    @criterion(shared=True)
    async def starts_in_the_view(workspace):
        await asyncio.to_thread(lambda: open("new.txt", "w").close())
        return (workspace / "new.txt").exists()

    rk.starts_in_the_view(isolated=True)
"""
        + UNCHANGED
    )
    before = content_digest(task.workspace)
    graded = task.pytest()
    assert_all_pass(graded, 8)
    used = [found.get("isolation") for found in graded.criteria.values()]
    assert used == [BACKENDS[host]] * 7 + [None]
    assert content_digest(task.workspace) == before
    assert not task.leftovers()


@pytest.mark.parametrize("host", MOUNTED)
def test_mounts_cover_absolute_paths(task):
    task.checks(
        """
    rk.command_succeeds("echo x > $REAL/new.txt && test -e new.txt", isolated=True)
    rk.command_succeeds("cd / && rm $REAL/data/b.txt", isolated=True)
    rk.command_succeeds("ln -s $REAL here && echo x > here/a.txt", isolated=True)
"""
        + UNCHANGED
    )
    assert_all_pass(task.launch(), 4)


@pytest.mark.parametrize("host", ["root", "docker"])
def test_a_directory_can_be_renamed(task):
    task.checks("""
        rk.command_succeeds(
            '''python -c "import os; os.rename('data', 'moved')" && test -e moved/b.txt''',
            isolated=True,
        )
    """)
    assert_all_pass(task.pytest(), 1)


@pytest.mark.parametrize("host", COPIED)
def test_a_write_past_a_copy_is_a_grader_error(task):
    task.checks("""
        import os

        rk.command_succeeds("cat $REAL/a.txt", isolated=True, name="reads")
        rk.command_succeeds("touch $REAL/new.txt", isolated=True, name="adds")
        rk.command_succeeds("rm $REAL/data/b.txt", isolated=True, name="deletes")
        rk.command_succeeds(
            "cp -p a.txt old; printf Z > $REAL/a.txt; touch -r old $REAL/a.txt",
            isolated=True,
            name="keeps_size_and_time",
        )

        @criterion(shared=True)
        def crashes(workspace):
            os.mkdir(os.environ["REAL"] + "/last")
            os._exit(0)

        rk.crashes(isolated=True)
    """)
    graded = task.pytest()
    graded.assert_grader_error("the real workspace was written to", "new.txt", "data/b.txt", "last")
    statuses = [found["status"] for found in graded.criteria.values()]
    assert statuses == ["scored"] + ["grader-error"] * 4


@pytest.mark.parametrize("host", ["docker"])
def test_an_earlier_server_may_log_to_the_workspace_beside_a_copy(task):
    os.mkfifo(requests := task.folder / "requests")
    task.env["PIPE"] = requests
    task.checks("""
        rk.command_succeeds("(cat $PIPE; sleep 300) > server.log &")
        rk.command_succeeds(
            "echo GET > $PIPE; until test -s $REAL/server.log; do sleep 0.01; done", isolated=True
        )
    """)
    assert_all_pass(task.pytest(), 2)


@pytest.mark.parametrize("host", ["root", "user", "stacked-overlays", "docker"])
def test_the_overlay_fixture_and_the_marker(task):
    task.tests(
        {
            "test_views.py": """
            import os, subprocess, unittest
            import pytest

            made = []

            @pytest.fixture(scope="module")
            def shared():
                with open(os.environ["HOME"] + "/events", "a", buffering=1) as events:
                    events.write("up ")
                    events.flush()
                    yield made
                    events.write("down")

            @pytest.fixture
            def prepared(workspace):
                (workspace / "fixture.txt").touch()

            @pytest.fixture(scope="module")
            def built(workspace):
                return workspace / "new/c.txt"

            def test_first(workspace):
                assert (workspace / "a.txt").exists()

            def test_changes(overlay, workspace, shared, built):
                assert overlay.path == workspace
                assert (workspace / "a.txt").read_text() and overlay.changes() == {}
                script = "printf Z > a.txt; rm -r data; mkdir new; touch new/c.txt"
                subprocess.run(script, shell=True, cwd=overlay.path, check=True)
                assert built.exists()
                assert overlay.changes() == {
                    "a.txt": "modified",
                    "data": "deleted",
                    "data/b.txt": "deleted",
                    "new": "added",
                    "new/c.txt": "added",
                }

            @pytest.mark.parametrize("n", [1, 2])
            def test_own_view(overlay, prepared, shared, tmp_path, n):
                (overlay.path / f"{n}.txt").touch()
                assert sorted(overlay.changes()) == [f"{n}.txt", "fixture.txt"]

            @pytest.mark.reward(isolated=True)
            class TestMarked(unittest.TestCase):
                def test_deletes(self):
                    os.remove("a.txt")

            @pytest.mark.reward(isolated=True)
            async def test_partial(score, workspace):
                (workspace / "a.txt").unlink()
                score(0.25, "a quarter")

            def test_fails(overlay):
                print("said in the view")
                assert overlay.changes() == {"a.txt": "deleted"}

            def test_last(workspace, shared):
                assert str(workspace) == os.environ["REAL"]
                assert [path.name for path in workspace.glob("*.txt")] == ["a.txt"]
            """
        }
    )
    graded = task.pytest(f"--junitxml={task.folder}/junit.xml")
    assert list(graded.values.values()) == [1, 1, 1, 1, 1, 0.25, 0, 1], graded.output
    assert "said in the view" in graded.output
    assert (task.folder / "events").read_text() == "up down"
    assert (task.folder / "junit.xml").read_text().count("<testcase") == 8


@pytest.mark.parametrize("host", ["root", "user", "stacked-overlays", "docker"])
def test_whatever_ends_an_isolated_check_takes_its_view_and_children_along(task):
    task.checks(
        """
    import os, signal, subprocess, sys

    @criterion(shared=True)
    def ends(workspace, how):
        child = subprocess.Popen(["setsid", "sleep", "300"], cwd=workspace)
        with open(os.environ["HOME"] + "/children", "a") as file:
            print(child.pid, file=file)
        os.system("mkdir -p closed/inner && chmod 0 closed")
        return eval(how)

    rk.ends("True", isolated=True)
    rk.ends("1 / 0", isolated=True)
    rk.ends("sys.exit(0)", isolated=True)
    rk.ends("os._exit(0)", isolated=True)
    rk.ends("os.kill(os.getpid(), signal.SIGKILL)", isolated=True)
    rk.ends("os.kill(os.getpid(), signal.SIGTERM)", isolated=True)

    @criterion
    def children_are_gone(workspace):
        pids = open(os.environ["HOME"] + "/children").read().split()
        return len(pids) == 6 and not any(os.path.exists(f"/proc/{pid}") for pid in pids)
"""
        + UNCHANGED
    )
    graded = task.pytest()
    assert list(graded.values.values()) == [1, 0, 0, 0, 0, 0, 1, 1], graded.output
    assert "SIGKILL" in graded.output
    assert not task.leftovers()


@pytest.mark.parametrize("host", ["root", "user", "stacked-overlays", "user-without-namespaces"])
def test_sigterm_leaves_no_mount_and_no_folder(task):
    command = "mkdir -p closed/in; chmod 0 closed; setsid sleep 300 & touch ~/began; sleep 300"
    task.checks(f"rk.command_succeeds({command!r}, timeout=300, isolated=True)")
    with task.start(task.pytest_command()) as process:
        while not (task.folder / "began").exists():
            assert process.poll() is None
            time.sleep(0.01)
        with open(f"/proc/{process.pid}/mounts") as mounts:
            assert "rewardkit-" not in mounts.read()
        process.send_signal(signal.SIGTERM)
    assert process.returncode == 2
    assert not task.out.exists()
    assert not task.leftovers()


@pytest.mark.parametrize("host", ["root"])
def test_a_time_out_in_a_view_costs_only_that_check(task):
    task.checks(
        """
    rk.command_succeeds("rm a.txt; sleep 300", timeout=300, isolated=True)
"""
        + UNCHANGED
    )
    graded = task.pytest("--reward-timeout=3")
    assert list(graded.values.values()) == [0, 1], graded.output
    assert not task.leftovers()


@pytest.mark.parametrize("host", ["root"])
def test_views_under_xdist(task):
    task.checks("""
        for n in range(6):
            rk.command_succeeds(f"rm a.txt && mkdir only; : {n}", isolated=True)
    """)
    graded = task.pytest("-n", "2")
    assert_all_pass(graded, 6)
    assert {found["isolation"] for found in graded.criteria.values()} == {"overlayfs"}


@pytest.mark.parametrize("host", ["root", "docker"])
def test_a_workspace_that_is_a_link_and_holds_the_tree(task):
    real = task.workspace.rename(task.folder / "the app, really: here")
    task.workspace.symlink_to(real)
    task.tree = task.workspace / "tests"
    task.checks(
        """
    rk.command_succeeds("rm -r a.txt tests", isolated=True)
    rk.file_matches("a.txt", "A", isolated=True)
"""
        + UNCHANGED
    )
    assert_all_pass(task.pytest(), 3)


@pytest.mark.parametrize("host", ["user", "user-without-namespaces"])
def test_an_unreadable_file_stays_so_and_spoils_nothing_else(task):
    (task.workspace / "data/b.txt").chmod(0)
    task.checks("""
        rk.file_matches("a.txt", "A", isolated=True)
        rk.command_succeeds("test -e data/b.txt && ! cat data/b.txt", isolated=True)
    """)
    assert_all_pass(task.pytest(), 2)


@pytest.mark.parametrize("host", ["root"])
def test_a_deleted_workspace_scores_0_and_a_tmpdir_inside_it_is_refused(task):
    task.checks("""
        rk.file_exists("a.txt", isolated=True, name="first")
        rk.command_succeeds("rm -r $REAL", name="deletes")
        rk.file_not_exists("a.txt", isolated=True, name="after")
    """)
    task.env["TMPDIR"] = task.workspace / "data"
    task.pytest("-k", "first").assert_grader_error("needs a TMPDIR outside it")
    task.env["TMPDIR"] = task.temporary
    graded = task.run(task.pytest_command(), cwd=task.folder)
    assert graded.values == {"first": 1, "deletes": 1, "after": 0}


@pytest.mark.parametrize("host", ["root"])
def test_an_isolated_test_has_the_outcomes_of_any_other(task):
    task.tests(
        {
            "test_outcomes.py": """
            import os, unittest
            import pytest
            import rewardkit as rk

            if os.environ["ISOLATED"]:
                pytestmark = pytest.mark.reward(isolated=True)

            @pytest.fixture(scope="module")
            def broken():
                raise OSError("no database")

            @pytest.fixture
            def breaks_later():
                yield
                raise OSError("cannot close")

            @pytest.fixture(scope="module", params=[1, 2])
            def number(request):
                return request.param

            @pytest.fixture(scope="module")
            async def from_a_loop():
                yield 1

            def test_wide_fixture_fails(broken): pass
            def test_teardown_fails(breaks_later): pass
            def test_wide_parameter(number): assert number == 1
            def test_records(record_property): record_property("odd", lambda: 1)
            def test_skips(): pytest.skip("not today")
            def test_returns_false(): return False
            def test_exits(): pytest.exit("stop", returncode=0)
            def test_interrupts(): raise KeyboardInterrupt
            def test_grader_fails(): raise rk.GraderError("no licence")
            def test_prints(capsys): print("x"); assert capsys.readouterr().out == "x\\n"
            async def test_async_fixture(from_a_loop): assert from_a_loop == 1

            @pytest.mark.skip
            def test_ignored(): pass

            @pytest.mark.xfail
            def test_expected(): assert False

            class TestOld(unittest.TestCase):
                @classmethod
                def setUpClass(cls):
                    cls.ready = True

                def test_class_set_up(self):
                    assert self.ready

                def test_subtests(self):
                    for n in range(2):
                        with self.subTest(n):
                            assert n
            """
        }
    )
    outcomes = []
    for task.env["ISOLATED"] in ("", "1"):
        criteria = task.pytest().criteria
        outcomes.append({name: (one["status"], one["value"]) for name, one in criteria.items()})
    assert outcomes[0] == outcomes[1]
    assert outcomes[1]["TestOld::test_class_set_up"] == ("scored", 1)


@pytest.mark.parametrize("host", ["root"])
def test_the_judge_fixture_sees_the_view(task, model):
    task.tests(
        {
            "test_asks.py": """
            def test_built(overlay, judge):
                (overlay.path / "a.txt").write_text("built in the view")
                assert judge("It is built", files=["a.txt"])
            """
        }
    )
    assert_all_pass(task.pytest("--reward-judge=openai/gpt-4o-mini"), 1)
    assert "built in the view" in model.requests[0].text
    assert not task.leftovers()
