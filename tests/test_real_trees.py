"""Habits of graders that were written for bare pytest or for harbor-rewardkit."""

import pytest
from support.task import IMPORTS, write_files

ON_PATH = "import sys; sys.path.insert(0, '.')\n"
PASSES = "def test_a(): pass\n"
USES_CALC = "@criterion\ndef works(workspace):\n    import calc\n    return bool(calc)\n"
WEIGHTED_SUM = "[scoring.checks]\naggregation = 'weighted-sum'"

# By name: a tree, and its rewards for an empty workspace.
TREES = {
    "a reference module is not graded for a missing one": (
        {"checks.py": IMPORTS + ON_PATH + USES_CALC, "calc.py": ""},
        0,
    ),
    "nor in a package of tests": (
        {"__init__.py": "", "calc.py": "", "test_a.py": f"{ON_PATH}import calc\n{PASSES}"},
        0,
    ),
    "nor is the check file itself": ({"calc.py": IMPORTS + ON_PATH + USES_CALC}, 0),
    "a helper is found beside the submission": (
        {"checks.py": f"{IMPORTS}{ON_PATH}import my_utils\nrk.file_exists('.')", "my_utils.py": ""},
        1,
    ),
    "one file relies on another's path": (
        {
            "a.py": f"{IMPORTS}{ON_PATH}rk.file_not_exists('calc.py')",
            "b.py": f"{IMPORTS}import calc\nrk.file_exists('.')",
        },
        0.5,
    ),
    "a skip in an except clause": (
        {
            "test_a.py": PASSES,
            "test_b.py": "import pytest\ntry: import calc\n"
            f"except ImportError: pytestmark = pytest.mark.skip(reason='none')\n{PASSES}",
        },
        0,
    ),
    "a skip chosen by an expression": (
        {
            "test_a.py": "import os, pytest\n"
            "maybe = pytest.mark.skip if not os.path.exists('out') else (lambda test: test)\n"
            f"@maybe\ndef test_b(): pass\n{PASSES}"
        },
        0,
    ),
    "declared skips, inherited or beside conditional ones": (
        {
            "test_a.py": "import os, pytest, unittest\n"
            "@unittest.skip('old')\nclass Base(unittest.TestCase):\n"
            "    def test_b(self): assert 0\n"
            "class TestMore(Base): pass\n"
            "def unused(): return pytest.mark.skip(reason='slow')\n"
            "@pytest.mark.skip(reason='old')\ndef test_c(): assert 0\n"
            f"@pytest.mark.xfail\ndef test_d(): os._exit(1)\n{PASSES}"
        },
        1,
    ),
    "a failed import keeps its penalties": (
        {
            "checks.py": f"{IMPORTS}open('out')\nrk.file_exists('junk', weight=-0.5)",
            "reward.toml": WEIGHTED_SUM,
        },
        -0.5,
    ),
    "a helper that fails to load adds no key": (
        {
            "checks.py": f"{IMPORTS}rk.file_exists('.')",
            "lib/data.py": IMPORTS + "OUT = open('out')",
        },
        1,
    ),
    "a conftest fails the session": (
        {
            "conftest.py": "def pytest_sessionfinish(session): session.exitstatus = 1",
            "test_a.py": PASSES,
        },
        0,
    ),
    **{
        f"{hook} needs the submission": (
            {"conftest.py": f"import os, pytest\ndef pytest_{hook}(): {body}", "test_a.py": PASSES},
            0,
        )
        for hook, body in {
            "configure": "pytest.exit('no output', returncode=0)",
            "sessionstart": "os._exit(0)",
            "collection_modifyitems": "open('out')",
            "sessionfinish": "open('out')",
        }.items()
    },
    "a conftest fails, and the tests have other names": (
        {
            "pytest.ini": "[pytest]\npython_files = check_*.py",
            "conftest.py": "open('out')",
            "check_a.py": PASSES,
        },
        0,
    ),
    "a restart collects other items": (
        {
            "test_a.py": "import os, pytest\n@pytest.mark.parametrize('n', [os.getpid(), 0, -1])\n"
            "def test_a(n): os._exit(0)\n@pytest.mark.parametrize('n', [os.getpid()])\n"
            "def test_b(n): pass"
        },
        0,
    ),
    "a broken submission is copied into the tree": (
        {
            "test_a.py": "import pathlib\ndef test_a():\n"
            "    pathlib.Path(__file__).with_name('copied.py').write_text('def (')\n"
            "    import copied"
        },
        0,
    ),
    "a check runs hidden tests": (
        {
            "checks.py": f"{IMPORTS}import os\nHERE = os.path.dirname(__file__)\n"
            "rk.command_succeeds(f'OUTSIDE=1 pytest -p no:cacheprovider {HERE}/hidden')",
            "hidden/test_b.py": "import os\ndef test_b(): assert 'OUTSIDE' in os.environ",
        },
        1,
    ),
    "the streams are wrapped and reconfigured": (
        {
            "checks.py": f"{IMPORTS}import io, sys\nsys.stdin.reconfigure(encoding='utf-8')\n"
            "@criterion\ndef wraps(workspace):\n"
            "    sys.stdout = io.TextIOWrapper(sys.stdout.detach())\n    return True\n"
            "@criterion\ndef prints(workspace): return not print('still open')"
        },
        1,
    ),
    "output comes just after the shell has ended": (
        {"checks.py": IMPORTS + "rk.command_output_contains('(echo late | cat) &', 'late')"},
        1,
    ),
    "a check runs the agent's tests, which are named like ours": (
        {
            "checks.py": f"{IMPORTS}HERE = __file__\n"
            "rk.file_not_exists('pytest', name='test_a.py')\n"
            "rk.command_succeeds('! pytest ./tests/test_a.py')",
            "test_a.py": "def test_a(): assert 0",
        },
        0.5,
    ),
    "a check file that fails to load is no helper for a word in its description": (
        {
            "a.py": f"{IMPORTS}rk.file_exists('.')",
            "b.py": f"{IMPORTS}OUT = open('out')\n"
            "@criterion(description='the cache')\ndef evicts(workspace): return 1",
        },
        0.5,
    ),
    "a failed import keeps the penalties of a loop": (
        {
            "checks.py": f"{IMPORTS}open('out')\nCOST = -0.25\n"
            "for name in ('a', 'b', 'c'): rk.file_exists(name, weight=COST)",
            "reward.toml": WEIGHTED_SUM,
        },
        -0.75,
    ),
    **{
        f"a skip {how}": (
            {
                "test_a.py": "import os, pytest\nSKIP = pytest.mark.skip(reason='none')\n"
                f"def cases(): return [1, {case}]\n"
                "@pytest.mark.parametrize('n', cases())\ndef test_a(n): assert n == 1"
            },
            reward,
        )
        for how, case, reward in [
            ("by name, in a condition", "pytest.param(2, marks=() if os.listdir() else SKIP)", 0),
            ("for what is missing", "*[pytest.param(n, marks=SKIP) for n in {2} - {0}]", 0),
            ("in a function with no condition", "pytest.param(2, marks=SKIP)", 1),
        ]
    },
    "SIGCHLD is ignored": (
        {
            "checks.py": f"{IMPORTS}import signal\nsignal.signal(signal.SIGCHLD, signal.SIG_IGN)\n"
            "rk.command_succeeds('exit 1')"
        },
        0,
    ),
    "logging is set up, and misused": (
        {
            "checks.py": f"{IMPORTS}import logging\n@criterion\ndef logs(workspace):\n"
            "    logging.basicConfig(filename='log')\n    logging.warning('%d', 'x')\n"
            "    return (workspace / 'log').exists()"
        },
        1,
    ),
    "names and tables of ours mean something else": (
        {
            "test_a.py": f"def criterion(test): return test\n@criterion\n{PASSES}",
            "data/config.toml": "[criteria]\nlimit = 3",
        },
        1,
    ),
    "a doctest beside checks": (
        {"checks.py": f"{IMPORTS}rk.file_exists('.')", "test_x.txt": ">>> 1\n2\n"},
        0.5,
    ),
    "a file and a folder of tests with one name": (
        {"test_a.py": PASSES, "test_a/test_b.py": PASSES},
        1,
    ),
}


@pytest.mark.parametrize("name", TREES)
def test_the_reward(task, name):
    files, reward = TREES[name]
    graded = task.tests(files).launch()
    assert graded.rewards == {"reward": reward}, graded.output


def test_a_submission_may_be_named_like_a_module_that_only_we_load(task):
    task.work({"fractions.py": "own = True"})
    assert (
        task.tests({"test_a.py": f"{ON_PATH}from fractions import own\n{PASSES}"}).pytest().reward
    )


def test_workers_wait_for_a_gate(task):
    task.checks("rk.command_succeeds('sleep 1; touch built')", "build.py")
    task.checks("rk.file_exists('built')\n" * 4, "inspect.py")
    task.checks("rk.file_exists('absent')", "shut.py").checks(
        "rk.command_succeeds('touch x')", "z.py"
    )
    task.tests({"reward.toml": "[requires]\ninspect = ['build']\nz = ['shut']"})
    assert task.launch("-n", "2").reward == 0.5
    assert not (task.workspace / "x").exists()


def test_a_worker_that_deletes_the_workspace_and_dies_is_replaced(task):
    task.checks("""
        import os, shutil
        @criterion
        def destroys(workspace):
            shutil.rmtree(workspace)
            os._exit(0)
        rk.file_not_exists("x")
    """)
    assert task.pytest("-n", "1").reward == 0.5


def test_a_plugins_fault_that_passes_through_a_conftest_is_no_score(task):
    wrapper = "import pytest\n@pytest.hookimpl(wrapper=True)\n"
    wrapper += "def pytest_runtest_logreport(): return (yield)"
    task.tests({"conftest.py": wrapper, "test_a.py": PASSES})
    write_files(task.folder, {"plugins/buggy.py": "def pytest_runtest_logreport(): 1 / 0"})
    task.env["PYTHONPATH"] = task.folder / "plugins"
    task.pytest("-p", "buggy").assert_grader_error()


def test_a_command_may_empty_the_temporary_folder(task):
    (temporary := task.folder / "tmp").mkdir()
    task.env["TMPDIR"] = temporary
    task.checks("""
        import os
        rk.command_succeeds('find "$TMPDIR" -mindepth 1 -delete')
        rk.file_exists(".", isolated=True)
        @criterion
        def dies(workspace): os._exit(0)
        rk.file_exists(".")
    """)
    assert task.pytest().reward == 0.75


def test_a_txt_output_refuses_a_second_key_even_while_it_is_gated(task):
    task.checks("rk.file_exists('absent')", "a/x.py").checks("rk.file_exists('.')", "b/x.py")
    task.tests({"reward.toml": "[requires]\nb = ['a']"}).out = task.out.with_suffix(".txt")
    task.launch().assert_grader_error("holds one number")


def test_the_launcher_passes_an_option_with_a_path_on_to_pytest(task):
    task.tests({"test_a.py": PASSES, "test_slow.py": "def test_b(): assert 0"})
    assert task.launch("--", "--ignore", task.tree / "test_slow.py").reward == 1
