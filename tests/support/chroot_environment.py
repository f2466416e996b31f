"""A Harbor environment without Docker, and an agent. They run in Harbor's Python, as root."""

import asyncio
import itertools
import os
import shlex
import shutil
import tempfile
from pathlib import Path

from harbor.agents.nop import NopAgent
from harbor.environments.base import BaseEnvironment, ExecResult
from harbor.environments.capabilities import EnvironmentCapabilities

SYSTEM = ["/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc"]


class Turns(NopAgent):
    """Runs the instruction in a shell, where $TURN counts the job's attempts and steps from 0."""

    _turns = itertools.count()

    async def run(self, instruction, environment, context):
        await environment.exec(instruction, env={"TURN": str(next(self._turns))})


class Chroot(BaseEnvironment):
    @staticmethod
    def type():
        return "chroot"

    @property
    def capabilities(self):
        return EnvironmentCapabilities()

    def _validate_definition(self):
        pass

    def _host(self, path):
        return self._root / str(path).lstrip("/")

    async def start(self, force_build):
        self._root = Path(tempfile.mkdtemp(prefix="chroot-"))
        for folder in (
            "app",
            "tmp",
            "proc",
            "dev",
            "logs/agent",
            "logs/verifier",
            "logs/artifacts",
        ):
            self._host(folder).mkdir(parents=True)

    async def stop(self, delete):
        shutil.rmtree(self._root)

    async def upload_file(self, source_path, target_path):
        self._host(target_path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source_path, self._host(target_path))

    async def upload_dir(self, source_dir, target_dir):
        shutil.copytree(source_dir, self._host(target_dir), dirs_exist_ok=True)

    async def download_file(self, source_path, target_path):
        shutil.copy(self._host(source_path), target_path)

    async def download_dir(self, source_dir, target_dir):
        shutil.copytree(self._host(source_dir), target_dir, dirs_exist_ok=True)

    async def exec(self, command, cwd=None, env=None, timeout_sec=None, user=None):
        # The mounts exist only in this command's namespace, so `stop` cannot delete through them.
        steps = [["mount", "--rbind", path, self._host(path)] for path in ("/dev", "/proc")]
        for path in filter(os.path.exists, [*SYSTEM, *os.environ["CHROOT_SHOWS"].split(":")]):
            self._host(path).mkdir(parents=True, exist_ok=True)
            steps.append(["mount", "--bind", "-o", "ro", path, self._host(path)])
        steps.append(
            ["chroot", self._root, "bash", "-c", f"cd {shlex.quote(cwd or '/app')} && {command}"]
        )
        script = " && ".join(shlex.join(map(str, step)) for step in steps)
        process = await asyncio.create_subprocess_exec(
            *("unshare", "--mount", "sh", "-c", script),
            env={"PATH": os.environ["CHROOT_PATH"], "HOME": "/tmp", **(self._merge_env(env) or {})},
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
        )
        stdout, stderr = await asyncio.wait_for(process.communicate(), timeout_sec)
        return ExecResult(
            stdout=stdout.decode(), stderr=stderr.decode(), return_code=process.returncode
        )
