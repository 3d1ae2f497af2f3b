"""An ordinary user with a scratch home, whose tools are set to the indexes of `indexes.py`."""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import indexes

ORDINARY = 61234
# An address of our own namespace that counts as public.
PUBLIC = "198.18.5.1"
# It only keeps a failure from hanging.
TIMEOUT = 300


@contextlib.contextmanager
def stage():
    """The programs and the indexes, in a place that an ordinary user can reach."""
    assert os.readlink("/proc/self/ns/mnt") != os.environ["JAIL_HOSTS_MOUNTS"], "start this with ./run"
    node_modules = Path(os.environ["JAIL_NPM_PACKAGES"], "node_modules")
    with tempfile.TemporaryDirectory(prefix="jail-daily-", dir="/var/lib") as name:
        path = Path(name)
        path.chmod(0o755)
        for directory in ["bin", "rust", "node/bin"]:
            (path / directory).mkdir(parents=True)
        shutil.copy(os.environ["JAIL_BINARY"], path / "bin/jail")
        shutil.copy(Path(sys.executable).with_name("uv"), path / "bin")
        shutil.copytree(node_modules / "pnpm", path / "node/lib/node_modules/pnpm")
        (path / "node/bin/pnpm").symlink_to("../lib/node_modules/pnpm/bin/pnpm.cjs")
        (path / "hosts").write_text(f"127.0.0.1 localhost\n{PUBLIC} git.example.org\n")
        (path / "passwd").write_text(f"{Path('/etc/passwd').read_text()}git:*:{ORDINARY}:{ORDINARY}::/:/bin/sh\n")
        script = f"""set -e; ip link set lo up; ip route add local {PUBLIC} dev lo
            mount --bind hosts /etc/hosts; mount --bind passwd /etc/passwd
            mount -t tmpfs none /run; mkdir -m 755 /run/sshd
            mount --bind -o ro "$(rustc --print sysroot)" rust"""
        subprocess.run(script, shell=True, check=True, cwd=path)
        indexes.fill(path / "www", node_modules)
        try:
            with indexes.serve(path / "www") as server:
                yield path, server
        finally:
            subprocess.run(["umount", "--lazy", path / "rust"], check=True)


class Machine:
    def __init__(self, top, server):
        self.server, self.home = server, Path(tempfile.mkdtemp(dir=top))
        self.work = self.home / "src/demo"
        self.work.mkdir(parents=True)
        path = f"{top}/bin:{top}/rust/bin:{top}/node/bin:/usr/local/bin:/usr/bin:/bin"
        self.variables = {"HOME": str(self.home), "PATH": path, "LANG": "C.UTF-8", "SHELL": "/bin/bash"}
        server.is_online = True
        indexes.write(self.home, indexes.SETTINGS | {".gitconfig": "[user]\nname = Test\nemail = test@example.org\n"})
        self.add({})

    def add(self, files):
        indexes.write(self.work, files)
        subprocess.run(["chown", "-R", f"{ORDINARY}:{ORDINARY}", self.home], check=True)

    def run(self, script):
        return subprocess.run(
            ["bash", "-ec", script],
            cwd=self.work,
            env=self.variables,
            user=ORDINARY,
            group=ORDINARY,
            extra_groups=[],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=TIMEOUT,
            check=False,
        )

    def output(self, script):
        """Of a script that must succeed."""
        ran = self.run(script)
        assert ran.returncode == 0, ran.stdout
        return ran.stdout
