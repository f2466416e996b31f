"""The examples, links and tables of the documentation are true."""

import re
import shlex

import pytest
from support.task import BIN, REPOSITORY, write_files

from pytest_rewardkit.criteria import BUILT_INS
from pytest_rewardkit.options import OPTIONS

PAGES = {
    str(page.relative_to(REPOSITORY)): page.read_text()
    for page in (*sorted(REPOSITORY.glob("*.md")), *sorted(REPOSITORY.glob("docs/*.md")))
}


def blocks(text):
    return re.findall(r"^```\w*\n(.*?)^```", text, re.M | re.S)


def files_in(text):
    named = (re.match(r"# (tests/\S+)\n", block) for block in blocks(text))
    return {found[1]: found.string for found in named if found}


@pytest.mark.parametrize("page", [page for page, text in PAGES.items() if files_in(text)])
def test_a_pages_tree_is_valid(task, page):
    write_files(task.folder, files_in(PAGES[page]))
    task.checks("rk.file_exists('.')", "one_more.py")
    done = task.pytest("--collect-only")
    assert done.code == 0, done.output


def test_the_readmes_grader_grades(task, model):
    write_files(task.folder, files_in(PAGES["README.md"]))
    assert task.work({"report.json": '{"cause": "dns"}'}).pytest().reward == 0.25
    assert task.work({"report.json": '{"cause": "bad-config"}'}).pytest().reward == 1


@pytest.mark.parametrize(
    ("page", "workspace", "reward"),
    [
        ("checks", {"out.txt": "a\nb\nc\nd\ne"}, 0.875),
        ("pytest", {"report.md": "Summary"}, 0.5556),
        ("scoring", {"report.json": "{}"}, 0),
    ],
)
def test_a_pages_tree_grades(task, page, workspace, reward):
    write_files(task.folder, files_in(PAGES[f"docs/{page}.md"]))
    assert task.work(workspace).pytest().reward == reward


def test_the_api_pages_program_runs(task):
    write_files(task.folder, {**files_in(PAGES["docs/python-api.md"]), "work/made": ""})
    task.checks("rk.file_exists('made')")
    done = task.run([BIN / "python", "tests/__tools__/grade.py"], cwd=task.folder)
    assert done.output == "1.0\n"


def test_the_readme_shows_real_output_and_the_command_that_ci_runs(task):
    grading, testing, shown = blocks(PAGES["README.md"])[:3]
    program, *arguments = shlex.split(grading.split("&&")[-1])
    command = [BIN / program.rpartition("/")[2], *arguments, "--output", task.out]
    assert shown in task.run(command, cwd=REPOSITORY).output
    assert testing in (REPOSITORY / ".ci/run").read_text()


def test_links_lead_somewhere_and_the_readme_lists_every_page():
    for page, text in PAGES.items():
        assert page.count("/") == 0 or f"({page})" in PAGES["README.md"]
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            target = (REPOSITORY / page).parent / path if path else REPOSITORY / page
            assert target.exists(), (page, path)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
                anchors = [re.sub(r"[^\w -]", "", line).replace(" ", "-") for line in headings]
                assert anchor in anchors, (page, path)


def test_every_option_and_built_in_is_documented():
    for option in OPTIONS:
        for flag in (option.flag, *option.launcher_flags):
            assert f"`{flag}" in PAGES["docs/options.md"]
    assert all(f"`{name}(" in PAGES["docs/checks.md"] for name in BUILT_INS)
