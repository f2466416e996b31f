import rewardkit as rk
from rewardkit import criterion

rk.file_contains_regex("report.md", r"(?m)^# ", name="has_a_title")


@criterion(description="The report has at most 300 words")
def is_brief(workspace):
    return len((workspace / "report.md").read_text().split()) <= 300
