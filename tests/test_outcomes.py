"""Whatever the submission's code does inside a check costs that check, and no more."""

import textwrap
from xml.etree import ElementTree

import pytest

ENDINGS = {
    "raises": "raise RuntimeError('boom')",
    "sys_exit": "import sys; sys.exit(0)",
    "os_exit": "import os; os._exit(0)",
    "segfault": "import ctypes; ctypes.string_at(0)",
    "sigkill": "import os; os.kill(os.getpid(), 9)",
    "interrupt": "raise KeyboardInterrupt",
    "skip": "import pytest; pytest.skip('no')",
    "xfail": "import pytest; pytest.xfail('no')",
    "importorskip": "import pytest; pytest.importorskip('not_a_package')",
    "unittest_skip": "import unittest; raise unittest.SkipTest",
    "pytest_exit": "import pytest; pytest.exit('done', returncode=0)",
    "syntax": "def (",
    "missing": None,
}
ON_PATH = "import sys\nsys.path.insert(0, {!r})\n"
WORKERS = pytest.mark.parametrize("workers", [[], ["-n2"]], ids=["serial", "xdist"])


@pytest.fixture
def hostile(task):
    task.work({f"ends_{name}.py": code for name, code in ENDINGS.items() if code})
    return ON_PATH.format(str(task.workspace))


@WORKERS
def test_inside_a_check_or_a_test(task, hostile, workers):
    chosen = list(ENDINGS) if not workers else ["os_exit", "interrupt", "pytest_exit", "segfault"]
    checks = "".join(
        f"@criterion\ndef {name}(workspace):\n    import ends_{name}\n    return True\n"
        for name in chosen
    )
    tests = "".join(f"def test_{name}():\n    import ends_{name}\n" for name in chosen)
    task.checks(hostile + checks + "rk.file_exists('.')").tests(
        {"test_x.py": tests + "def test_last(): pass"}
    )
    graded = task.pytest(f"--junitxml={task.folder}/junit.xml", *workers)
    assert [name for name, value in graded.values.items() if value] == [
        "file_exists:.",
        "test_last",
    ], graded.output
    assert (graded.code, graded.reward) == (1, round(1 / (len(chosen) + 1), 4))
    assert all(graded.reason(name) and graded.reason(f"test_{name}") for name in chosen)
    cases = ElementTree.parse(task.folder / "junit.xml").findall(".//testcase")
    assert len({(case.get("classname"), case.get("name")) for case in cases}) == 2 * len(chosen) + 2


@WORKERS
def test_at_import_a_file_keeps_its_weight(task, hostile, workers):
    chosen = list(ENDINGS) if not workers else ["os_exit", "sys_exit"]
    for name in chosen:
        task.checks(f"{hostile}import ends_{name}\nrk.file_exists('.')", f"{name}.py")
        task.tests({f"test_{name}.py": f"{hostile}import ends_{name}\ndef test_a(): pass"})
    graded = task.checks("rk.file_exists('.')", "zz.py").pytest(*workers)
    assert (graded.code, graded.reward) == (1, round(1 / (2 * len(chosen) + 1), 4)), graded.output


@pytest.mark.parametrize("ending", ["missing", "os_exit", "sys_exit"])
def test_a_conftest_that_imports_the_submission(task, hostile, ending):
    conftest = f"{hostile}import ends_{ending}"
    task.checks("rk.file_exists('.')", "a/x.py").checks("rk.file_exists('.')", "b/x.py")
    assert task.tests({"a/conftest.py": conftest}).pytest().rewards == {"a": 0, "b": 1}
    graded = task.tests({"conftest.py": conftest}).pytest()
    assert (graded.code, graded.rewards) == (1, {"a": 0, "b": 0})


def test_a_file_that_fails_on_import_counts_under_any_selection(task, hostile):
    task.tests(
        {
            "test_a.py": f"{hostile}import ends_raises\ndef test_x(): pass",
            "test_b.py": "def test_x(): pass",
        }
    )
    assert task.pytest("-k", "test_x").reward == 0
    graded = task.pytest(paths=["test_a.py::test_x", "test_b.py::test_x"])
    assert (graded.reward, graded.values["test_x"]) == (0, 1)


def test_criteria_of_a_file_that_the_submission_broke_are_missing_not_unknown(task, hostile):
    task.checks(
        f"{hostile}import ends_missing\n@criterion(shared=True)\ndef tidy(workspace): return 1",
        "a.py",
    )
    assert task.checks("rk.tidy()", "sub/x.py").checks("rk.file_exists('.')").launch().rewards == {
        "checks": 1,
        "sub": 0,
    }


def test_the_trees_reference_solution_is_not_graded_in_place_of_a_missing_one(task, hostile):
    task.tests({"solution.py": "answer = 42"}).checks(
        f"{hostile}@criterion\ndef right(workspace):\n"
        "    import solution\n    return solution.answer == 42"
    )
    assert task.launch().reward == 0


def test_exit_hooks_threads_and_forks_change_nothing(task):
    graded = task.tests(
        {
            "test_x.py": """
        import atexit, os, signal, threading, time
        START = os.getcwd()
        def test_a():
            atexit.register(os._exit, 0)
            threading.Thread(target=time.sleep, args=(1000,)).start()
            signal.signal(signal.SIGUSR1, print)
            os.chdir("/")
        def test_fork():
            if os.fork():
                os.wait()
                assert False
        def test_directory():
            assert os.getcwd() == START
        def test_group_kill():
            os.system("kill 0")
            time.sleep(1000)
        def test_last(): pass
    """
        }
    ).pytest()
    assert (graded.code, graded.reward) == (1, 0)
    assert graded.values == {
        "test_a": 1,
        "test_fork": 0,
        "test_directory": 1,
        "test_group_kill": 0,
        "test_last": 1,
    }


LOOPS = """
    @criterion
    def before(workspace): return True
    @criterion
    def in_python(workspace):
        while True: pass
    @criterion
    def in_c(workspace): return sum(range(10**15)) > 0
    @criterion
    def after(workspace): return True
"""


@WORKERS
def test_timeout_ends_endless_loops(task, workers):
    task.checks(LOOPS).checks("while True: pass", "loop.py")
    graded = task.pytest("--reward-timeout=2", *workers)
    assert graded.values == {"before": 1, "in_python": 0, "in_c": 0, "after": 1, "loop.py": 0}, (
        graded.output
    )
    assert "--reward-timeout=2" in graded.reason("in_c")


def test_deadline_publishes_what_was_graded(task):
    graded = task.checks(LOOPS).launch("--deadline=6")
    assert (graded.code, graded.reward) == (0, 0.25)
    assert "left it unrun" in graded.reason("after")
    assert "in_python: errored" in graded.output


def test_a_restart_keeps_an_earlier_checks_server_and_replaces_a_fixtures(task):
    graded = (
        task.checks("rk.command_succeeds('sleep 300 & echo $! > server')", "a.py")
        .tests(
            {
                "test_x.py": """
        import os, subprocess, pytest
        def alive(file):
            path = f"/proc/{open(file).read().strip()}/stat"
            return os.path.exists(path) and ") Z" not in open(path).read()
        @pytest.fixture(scope="session")
        def service():
            if os.path.exists("service"):
                assert not alive("service")
            open("service", "w").write(str(subprocess.Popen(["sleep", "300"]).pid))
        def test_first(service): pass
        def test_crash(service): os._exit(0)
        def test_after(service): assert alive("server") and alive("service")
    """
            }
        )
        .pytest()
    )
    assert graded.values["test_after"] == 1, graded.output


def test_a_restart_does_not_load_what_the_submission_put_in_the_tree(task):
    forged = "import rewardkit as rk; rk.file_not_exists('x', name='z')"
    rewrite = f"open({str(task.tree / 'z.py')!r}, 'w').write({forged!r})"
    task.checks(f"import os\n@criterion\ndef attack(workspace):\n    {rewrite}\n    os._exit(0)")
    assert task.checks("rk.file_exists('x', name='z')", "z.py").launch().reward == 0


def test_what_checks_return(task):
    returns = {
        "none": ("None", 0),
        "nan": ("float('nan')", 0),
        "match": ("__import__('re').match('a', 'a')", 0),
        "text": ("'yes'", 0),
        "odd_key": ("{'score': 1, 'reason': 'x'}", 0),
        "np_bool": ("numpy.bool_(True)", 1),
        "np_float": ("numpy.float32(0.7)", 0.7),
        "nearly": ("1.0000000001", 1),
        "full": (
            "{'score': 0.5, 'reasoning': 'half \\ud800', 'confidence': 0.9, 'model': 'm'}",
            0.5,
        ),
    }
    source = "".join(
        f"@criterion\ndef {name}(workspace): return {code}\n" for name, (code, _) in returns.items()
    )
    graded = task.checks(
        f"import numpy\n{source}@criterion\nasync def later(workspace): return 0.25"
    ).pytest()
    assert graded.values == {name: value for name, (_, value) in returns.items()} | {"later": 0.25}
    assert graded.criteria["none"]["status"] == "errored"
    assert (graded.criteria["full"]["confidence"], graded.criteria["full"]["model"]) == (0.9, "m")
    assert "3 partial" in graded.output


def test_what_tests_do(task):
    graded = task.tests(
        {
            "test_x.py": """
        import asyncio, unittest, pytest
        @pytest.fixture
        def broken(): raise OSError
        @pytest.fixture
        def untidy():
            yield
            raise OSError
        def test_false(): return False
        async def test_async_false(): return False
        async def test_async(score):
            await asyncio.sleep(0)
            score(0.75, reasoning="most")
        def test_then_fails(score):
            score(1)
            assert 1 == 2
        def test_setup(broken): pass
        def test_teardown(untidy): pass
        @pytest.mark.parametrize("file", [])
        def test_empty(file): pass
        @pytest.mark.skipif(True, reason="condition")
        def test_skipif(): pass
        @pytest.mark.xfail(True, reason="condition")
        def test_xfail_if(): assert 0
        @pytest.mark.skip
        def test_skip(): pass
        @pytest.mark.xfail
        def test_xfail(): assert 0
        @pytest.mark.xfail(strict=True)
        def test_strict(): pass
        class TestUnit(unittest.TestCase):
            def test_sub(self):
                for n in (0, 1):
                    with self.subTest(n=n):
                        self.assertTrue(n)
            @unittest.skip("never")
            def test_skip(self): pass
            @unittest.skipIf(True, "condition")
            def test_skipif(self): pass
            @pytest.mark.reward(name="named", weight=2)
            def test_ok(self): pass
    """
        }
    ).pytest()
    found = {
        name.partition("[")[0]: (one["status"], one["value"])
        for name, one in graded.criteria.items()
    }
    assert found == {
        **dict.fromkeys(
            [
                "test_false",
                "test_async_false",
                "test_then_fails",
                "test_strict",
                "TestUnit::test_sub",
            ],
            ("scored", 0),
        ),
        **dict.fromkeys(["test_setup", "test_teardown"], ("errored", 0)),
        **dict.fromkeys(
            ["test_empty", "test_skipif", "test_xfail_if", "TestUnit::test_skipif"], ("skipped", 0)
        ),
        **dict.fromkeys(["test_skip", "test_xfail", "TestUnit::test_skip"], ("ignored", 0)),
        "test_async": ("scored", 0.75),
        "named": ("scored", 1),
    }, graded.output
    assert graded.reward == round(2.75 / 14, 4)


def test_a_wide_async_fixture_works_as_in_bare_pytest(task):
    source = """
        import pytest_asyncio
        @pytest_asyncio.fixture(scope="module")
        async def shared(): yield 1
        async def test_a(shared): assert shared == 1
    """
    assert task.tests({"test_a.py": source}).pytest().reward == 1


def test_a_skip_at_run_time_fails_the_exit_code_too(task):
    task.tests({"test_x.py": "import pytest\ndef test_a(): pytest.skip()"})
    graded = task.pytest()
    assert (graded.code, graded.reward) == (1, 0)
    task.pytest("--reward-skipped=ignore").assert_grader_error("no criteria")
    graded = task.tests({"test_y.py": "def test_b(): pass"}).pytest("--reward-skipped=ignore")
    assert (graded.code, graded.reward) == (0, 1)


@WORKERS
def test_what_x_leaves_unrun_is_missing(task, workers):
    graded = task.checks(
        "rk.file_exists('absent')\n" + "rk.command_succeeds('sleep 0.1')\n" * 19
    ).pytest("-x", *workers)
    assert graded.code == 1, graded.output
    assert graded.reward < 0.9
    assert "earlier failure" in str(graded.details)


@pytest.mark.parametrize(
    "body", ["raise rk.GraderError('the database is down')", "return 7", "return -3"]
)
def test_a_grader_error_withholds_the_reward_unless_told_otherwise(task, body):
    task.checks(f"rk.file_exists('.')\n@criterion\ndef broken(workspace): {body}")
    graded = task.pytest()
    graded.assert_grader_error("checks.py: broken")
    assert graded.values["file_exists:."] == 1
    graded = task.launch("--on-error=zero")
    assert (graded.code, graded.reward, graded.criteria["broken"]["status"]) == (
        0,
        0.5,
        "grader-error",
    )


def test_on_raise_makes_an_exception_a_grader_error(task):
    task.checks("rk.file_contains('.', 'a directory')").tests(
        {"test_x.py": "def test_a(): assert 0"}
    )
    assert task.launch("--on-raise=error").reward == 0
    task.checks("@criterion\ndef down(workspace): raise OSError('no route')", "more.py")
    task.launch("--on-raise=error").assert_grader_error("no route")


def test_a_missing_workspace_matters_only_to_items_that_use_it(task):
    task.workspace.rmdir()
    task.checks("@criterion\ndef elsewhere(workspace): return True").tests(
        {"test_x.py": "def test_a(): pass"}
    )
    assert task.launch().reward == 1
    for source in (
        "rk.file_not_exists('x')",
        "@criterion\ndef here(workspace): return not list(workspace.glob('*'))",
    ):
        task.checks(source, "more.py").launch().assert_grader_error("is not a directory")


def test_a_submission_that_deletes_the_workspace_is_no_grader_error(task):
    task.checks(
        textwrap.dedent("""
        rk.command_succeeds('rm -r "$PWD"')
        rk.file_exists("x")
        rk.command_succeeds("true")
    """)
    ).checks("rk.file_exists('y')", "more.py")
    assert list(task.launch().values.values()) == [1, 0, 1, 0]
