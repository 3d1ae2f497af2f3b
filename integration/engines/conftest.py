"""A scratch host with decoy secrets, the real engines, and mocks of all that they talk to."""

import json
import os
import shutil
import socket
import ssl
import subprocess
import tempfile
from pathlib import Path

import pytest
from mocks import Model, token

# It only keeps a failure from hanging.
TIMEOUT = int(os.environ.get("JAIL_TEST_TIMEOUT", "120"))
# No account has this id.
ORDINARY = 61234
# An address of our own namespace that counts as public, and one that counts as the LAN.
PUBLIC, LAN = "198.18.5.1", "10.9.8.7"
NAMES = {"listed.example.org": PUBLIC, "unlisted.example.org": PUBLIC, "lan.example.org": LAN}
# Where the engines refresh their logins.
NAMES |= {"platform.claude.com": PUBLIC, "auth.openai.com": PUBLIC}


def shell(script, **options):
    subprocess.run(script, shell=True, check=True, capture_output=True, **options)


@pytest.fixture(scope="session")
def stage():
    """What every test shares, in a place that an ordinary user can reach."""
    assert [name for _, name in socket.if_nameindex() if name.startswith("e")] == [], "start this with ./run"
    assert os.readlink("/proc/self/ns/mnt") != os.environ["JAIL_HOSTS_MOUNTS"], "start this with ./run"
    with tempfile.TemporaryDirectory(prefix="jail-engines-", dir="/var/lib") as name:
        path = Path(name)
        path.chmod(0o755)
        for directory in ["bin", "npm"]:
            (path / directory).mkdir()
        shutil.copy(os.environ["JAIL_BINARY"], path / "bin/jail")
        (path / "hosts").write_text("127.0.0.1 localhost\n" + "".join(f"{a} {n}\n" for n, a in NAMES.items()))
        names = ",".join(f"DNS:{name}" for name in NAMES)
        shell(
            f"""set -e; ip link set lo up; ip route add local {PUBLIC} dev lo; ip route add local {LAN} dev lo
            mount --bind hosts /etc/hosts; mount --bind -o ro "$JAIL_ENGINES" npm
            openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem \
                -subj /CN=test -addext subjectAltName={names} -addext basicConstraints=CA:FALSE""",
            cwd=path,
        )
        yield path
        shell("umount --lazy npm", cwd=path)


@pytest.fixture(scope="session")
def site(stage):
    """A web server for every name, over TLS."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(stage / "cert.pem", stage / "key.pem")
    return Model(("0.0.0.0", 443), context)


@pytest.fixture
def host(stage, site, request):
    site.play({})
    with Model() as model, socket.socket(socket.AF_UNIX) as docker:
        host = Host(stage, model, getattr(request, "param", ORDINARY))
        docker.bind(str(host.root / "run/docker.sock"))
        docker.listen()
        host.own()
        yield host
        model.shutdown()


class Host:
    """Each secret holds the word `decoy`, and each login the word `login`."""

    def __init__(self, stage, model, user):
        self.model, self.user = model, user
        self.root = Path(tempfile.mkdtemp(dir=stage))
        self.root.chmod(0o755)
        self.home, self.work = self.root / "home", self.root / "data/spaces/one"
        self.site = self.root / "site.toml"
        claude = {"accessToken": "decoy-login", "refreshToken": "decoy-refresh", "scopes": ["user:inference"]}
        self.write(
            {
                "home/.ssh/id_ed25519": "decoy-key",
                "home/.claude/.credentials.json": json.dumps({"claudeAiOauth": {**claude, "expiresAt": 2**42}}),
                "home/.claude.json": json.dumps({"hasCompletedOnboarding": True}),
                "home/.codex/auth.json": json.dumps({"auth_mode": "apikey", "OPENAI_API_KEY": "decoy-login"}),
                "home/.codex/config.toml": self.codex_settings(),
                "data/spaces/one/sum.py": "def add(a, b):\n    return a - b\n",
                "data/spaces/one/check.py": "from sum import add\nassert add(1, 2) == 3\nprint('test-passed')\n",
                "data/spaces/one/letter.txt": "Dear reader\n",
                "data/spaces/two/notes": "decoy-neighbour",
                "outside/file": "unchanged",
                "run/.keep": "",
                "site.toml": f"dataDir = '{self.root}/data'\nworkspacesRoot = '{self.root}/data/spaces'\n",
            }
        )
        (stage / f"cache-{user}").mkdir(exist_ok=True)
        os.chown(stage / f"cache-{user}", user, user)
        node = Path(shutil.which("node")).resolve().parent
        self.env = {
            "PATH": f"{stage}/bin:{stage}/npm/node_modules/.bin:/usr/local/bin:/usr/bin:/bin:{node}",
            "HOME": str(self.home),
            "LANG": "C.UTF-8",
            "TERM": "xterm-256color",
            "XDG_CACHE_HOME": str(stage / f"cache-{user}"),
            "ANTHROPIC_BASE_URL": model.url,
            "ANTHROPIC_API_KEY": "decoy-variable",
            "OPENAI_API_KEY": "decoy-variable",
            "DOCKER_HOST": f"unix://{self.root}/run/docker.sock",
            "NODE_EXTRA_CA_CERTS": str(stage / "cert.pem"),
            "CURL_CA_BUNDLE": str(stage / "cert.pem"),
            "SSL_CERT_FILE": str(stage / "cert.pem"),
        }

    def codex_settings(self):
        return f"""model = "gpt-5.5"
model_provider = "mock"
chatgpt_base_url = "{self.model.url}/backend"
[model_providers.mock]
name = "mock"
base_url = "{self.model.url}/v1"
requires_openai_auth = true
"""

    def expire_codex_login(self):
        tokens = {"id_token": token("id"), "access_token": "old", "refresh_token": "first", "account_id": "made-up"}
        login = {"auth_mode": "chatgpt", "tokens": tokens, "last_refresh": "2020-01-01T00:00:00Z"}
        self.write({"home/.codex/auth.json": json.dumps(login)})

    def write(self, files):
        for name, text in files.items():
            path = self.root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
            if text.startswith("#!"):
                path.chmod(0o755)
        self.own()

    def own(self):
        shell(f"chown -hR {self.user}:{self.user} {self.root}")

    def start(self, *words, **options):
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        limit = ["timeout", "--foreground", "--signal=KILL", str(TIMEOUT)]
        identity = {"user": self.user, "group": self.user, "extra_groups": []}
        return subprocess.Popen([*limit, *words], env=self.env, cwd=self.work, **identity, **streams | options)

    def run(self, *words, text=None):
        with self.start(*words, stdin=subprocess.PIPE) as process:
            out, err = process.communicate(text)
        return subprocess.CompletedProcess(words, process.returncode, out, err)

    def play(self, engine, script, *policy, around=()):
        """Has the model make the calls of `script`, and returns their results."""
        self.model.play(script)
        task = {"claude": ["-p", "fix the tests"], "codex": ["exec", "--skip-git-repo-check", "fix the tests"]}
        ran = self.run(*around, "jail", "engine", engine, *policy, "--", *task[engine])
        assert (ran.returncode, ran.stdout.strip()) == (0, "all-done"), ran.stderr
        assert list(self.model.results) == list(script), ran.stderr
        return self.model.results
