"""Grade with the rights and the file systems that graders really get."""

import contextlib
import os
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

from pytest_rewardkit.sandbox import linux
from pytest_rewardkit.sandbox.scratch import discard
from support.task import REPOSITORY, Task, need

USER = 4242
_AS_USER = ["setpriv", f"--reuid={USER}", f"--regid={USER}", "--clear-groups"]
_OF_DOCKER = (
    "chown dac_override fowner fsetid kill setgid setuid setpcap net_bind_service net_raw "
    "sys_chroot mknod audit_write setfcap"
)
_PREFIXES = {
    "root": [],
    "user": _AS_USER,
    "user-without-namespaces": _AS_USER,
    "root-of-a-namespace": ["unshare", "--map-root-user"],
    "docker": ["setpriv", f"--bounding-set=-all,+{_OF_DOCKER.replace(' ', ',+')}"],
    "root-without-capabilities": ["setpriv", "--bounding-set=-all"],
    "stacked-overlays": [],  # the kernel refuses a third, which leaves fuse-overlayfs
    "volume-in-workspace": [],
}


class HostedTask(Task):
    """Its own TMPDIR shows what a run leaves behind."""

    def __init__(self, folder, host):
        super().__init__(folder)
        self.host = host
        self.temporary = folder / "tmp"
        self.temporary.mkdir()
        self.temporary.chmod(0o1777)
        self.env |= {"TMPDIR": self.temporary, "HOME": folder}

    def run(self, command, cwd=None, **options):
        return super().run(self._command(command), cwd, preexec_fn=self._enter, **options)

    def start(self, command):
        quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL}
        return subprocess.Popen(
            self._command(command), env=self.environment(), preexec_fn=self._enter, **quiet
        )

    def leftovers(self):
        """Temporary files, and processes that work in this task's folder."""
        kept = "pytest-"  # its cache for --lf, and tmp_path
        found = [path for path in self.temporary.iterdir() if not path.name.startswith(kept)]
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if self.folder.name in os.readlink(process / "cwd"):
                    found.append((process / "cmdline").read_bytes())
        return found

    def _command(self, command):
        if self.host.startswith("user"):
            subprocess.run(["chown", "-hR", f"{USER}:{USER}", self.folder], check=True)
        return [*_PREFIXES[self.host], *command]

    def _enter(self):
        """Every mount here is private to the process that grades."""
        linux.private_mounts()
        cwd = os.getcwd()
        if self.host.startswith("user"):
            _show_only([Path(sys.base_prefix), Path(sys.prefix), REPOSITORY])
        if self.host == "user-without-namespaces":  # the kernel refuses them inside a chroot
            linux.bind("/", root := tempfile.mkdtemp(dir=self.folder))
            os.chroot(root)
        if self.host == "stacked-overlays":
            for _ in range(2):
                linux.mount("tmpfs", layers := tempfile.mkdtemp(dir=self.folder), "tmpfs")
                upper, work = (tempfile.mkdtemp(dir=layers) for _ in range(2))
                options = f"lowerdir={self.workspace},upperdir={upper},workdir={work}"
                linux.mount("overlay", self.workspace, "overlay", options=options)
        if self.host == "volume-in-workspace":
            linux.bind(self.workspace / "data", self.workspace / "data")
        os.chdir(cwd)


def _show_only(needed):
    """Replace a closed directory, such as /root, by one that holds nothing but these."""
    kept = {path.resolve(): os.open(path, os.O_PATH) for path in needed}
    for path, descriptor in kept.items():
        for parent in reversed(path.parents):
            if parent.exists() and not parent.stat().st_mode & stat.S_IXOTH:
                linux.mount("tmpfs", parent, "tmpfs", options="mode=755")
        if not path.exists():
            path.mkdir(parents=True)
            linux.bind(f"/proc/self/fd/{descriptor}", path, read_only=True)


def need_mounts():
    works = subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode == 0
    need(works, "root with CAP_SYS_ADMIN")


@contextlib.contextmanager
def hosted(host):
    """Outside pytest's own temporary folder, which only its owner can enter."""
    need_mounts()
    if host == "stacked-overlays":
        need(Path("/usr/bin/fuse-overlayfs").exists(), "fuse-overlayfs; run .ci/install")
    folder = Path(tempfile.mkdtemp(prefix="hosted-")).resolve()
    folder.chmod(0o755)
    try:
        yield HostedTask(folder, host)
    finally:
        discard(folder)
