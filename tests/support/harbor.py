"""Run the real Harbor, with no network."""

import json
import os
import subprocess
import sys
from pathlib import Path

from support.task import BIN, REPOSITORY, need, tool

_OWN_AGENTS = {"turns": "support.chroot_environment:Turns"}


def run_job(task_dir, jobs_dir, agent, attempts=1):
    """The job's folder. `agent` is one of Harbor's, or "turns"."""
    need(os.geteuid() == 0, "root, for Harbor's stand-in container")
    jobs_dir = Path(jobs_dir)
    jobs_dir.mkdir(parents=True, exist_ok=True)
    environment = {
        "PATH": os.environ["PATH"],
        "HOME": str(jobs_dir),
        "LITELLM_OFFLINE_MODE": "true",
        "HARBOR_TELEMETRY": "0",
        "PYTHONDONTWRITEBYTECODE": "1",
        "PYTHONPATH": str(REPOSITORY / "tests"),
        "CHROOT_SHOWS": f"{REPOSITORY}:{sys.base_prefix}:{sys.prefix}",
        "CHROOT_PATH": f"{BIN}:/usr/sbin:/usr/bin:/sbin:/bin",
    }
    command = ["unshare", "--net", tool("harbor/bin/harbor"), "run", "--yes", "--path", task_dir]
    command += ["--agent", _OWN_AGENTS.get(agent, agent)]
    command += ["--env", "support.chroot_environment:Chroot"]
    command += ["--jobs-dir", jobs_dir, "--job-name", agent, "--n-attempts", str(attempts)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stdout + done.stderr
    return jobs_dir / agent


def trial_results(job):
    return [json.loads(file.read_text()) for file in sorted(job.glob("*/result.json"))]
