import json

from rewardkit import criterion

TYPES = {
    "service": str,
    "cause": str,
    "started": str,
    "ended": str,
    "evidence": list,
    "summary": str,
}


@criterion(description="report.json has the six keys, each of its type")
def has_the_keys(workspace):
    report = json.loads((workspace / "report.json").read_text())
    wrong = [key for key, kind in TYPES.items() if not isinstance(report.get(key), kind)]
    return {
        "score": not wrong,
        "reasoning": f"missing or of another type: {wrong}" if wrong else "",
    }
