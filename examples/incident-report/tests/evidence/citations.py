import json

from rewardkit import criterion

NEEDED = {"e2", "e3", "e6"}
UNRELATED = {"e1", "e5"}


def cited(workspace):
    return set(json.loads((workspace / "report.json").read_text())["evidence"])


@criterion(description="cites the deploy, the exhausted pool and the rollback")
def cites_the_cause(workspace):
    missing = sorted(NEEDED - cited(workspace))
    reasoning = f"does not cite {', '.join(missing)}" if missing else ""
    return {"score": 1 - len(missing) / len(NEEDED), "reasoning": reasoning}


@criterion(description="cites nothing about the search service")
def cites_nothing_unrelated(workspace):
    extra = sorted(cited(workspace) & UNRELATED)
    return {"score": not extra, "reasoning": f"cites {', '.join(extra)}" if extra else ""}
