"""One web server on the loopback that is every toolchain's package index.

Each index has `greeting`, which the projects use, and a stand-in for the package that `jail` probes it with.
"""

import base64
import functools
import hashlib
import io
import json
import tarfile
import threading
import zipfile
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

PORT = 8471
URL = f"http://localhost:{PORT}"


def write(top, files):
    for name, content in files.items():
        path = top / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def tarred(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content.encode()))
    return buffer.getvalue()


def wheel(name):
    info, file = f"{name}-1.0.dist-info", f"{name}-1.0-py3-none-any.whl"
    content = {
        f"{name}.py": "TEXT = 'hello'\ndef main(): print(TEXT)\n",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": f"[console_scripts]\n{name} = {name}:main\n",
        f"{info}/RECORD": "",
    }
    return {f"pip/{name}/{file}": zipped(content), f"pip/{name}/index.html": f'<a href="{file}">{file}</a>'}


def crate(name):
    archive = tarred(
        {
            f"{name}-1.0.0/Cargo.toml": f'[package]\nname = "{name}"\nversion = "1.0.0"\nedition = "2021"\n',
            f"{name}-1.0.0/src/lib.rs": 'pub const TEXT: &str = "hello";',
            f"{name}-1.0.0/src/main.rs": 'fn main() { println!("hello") }',
        }
    )
    entry = {"name": name, "vers": "1.0.0", "deps": [], "features": {}, "cksum": hashlib.sha256(archive).hexdigest()}
    return {f"cargo/{name[:2]}/{name[2:4]}/{name}": json.dumps(entry), f"crates/{name}/1.0.0/download": archive}


def go_module(name, version):
    module = f"module {name}\n"
    files = {"go.mod": module, "text.go": 'package greeting\nconst Text = "hello"\n'}
    archive = zipped({f"{name}@{version}/{file}": content for file, content in files.items()})
    stem = f"go/{name}/@v/{version}"
    return {f"{stem}.info": json.dumps({"Version": version}), f"{stem}.mod": module, f"{stem}.zip": archive}


def npm_package(directory, node_modules):
    """Packs an installed package again. Its builds for other systems are not installed, and so not listed."""
    manifest = json.loads((directory / "package.json").read_text())
    name, version, buffer = manifest["name"], manifest["version"], io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz", compresslevel=1) as archive:
        archive.add(directory, "package")
    digest = base64.b64encode(hashlib.sha512(buffer.getvalue()).digest()).decode()
    optional = manifest.get("optionalDependencies", {}).items()
    manifest["optionalDependencies"] = {name: wanted for name, wanted in optional if (node_modules / name).exists()}
    manifest["dist"] = {"tarball": f"{URL}/tarballs/{name}.tgz", "integrity": f"sha512-{digest}"}
    listing = {"name": name, "dist-tags": {"latest": version}, "versions": {version: manifest}}
    return {f"npm/{name}": json.dumps(listing), f"tarballs/{name}.tgz": buffer.getvalue()}


def fill(top, node_modules):
    files = wheel("greeting") | wheel("pip") | crate("greeting") | crate("cfg-if")
    files |= go_module("example.org/greeting", "v1.0.0") | go_module("rsc.io/quote", "v1.5.2")
    files["cargo/config.json"] = json.dumps({"dl": f"{URL}/crates"})
    for manifest in [*node_modules.glob("*/package.json"), *node_modules.glob("@*/*/package.json")]:
        if manifest.parent.name != "pnpm":
            files |= npm_package(manifest.parent, node_modules)
    write(top, files)
    # Debian's repository has Maven's plug-ins, and JUnit.
    (top / "maven").symlink_to("/usr/share/maven-repo")


PARENT_POM = b"""<project><modelVersion>4.0.0</modelVersion><groupId>org.apache</groupId><artifactId>apache</artifactId>
<version>4</version><packaging>pom</packaging></project>"""


class Handler(SimpleHTTPRequestHandler):
    def do_GET(self):
        if not self.server.is_online:
            self.send_error(410)
        elif self.path.endswith("/apache-4.pom"):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(PARENT_POM)
        else:
            super().do_GET()

    def end_headers(self):
        self.send_header("Cache-Control", "max-age=3600")
        super().end_headers()

    def log_request(self, code="-", size="-"):
        self.server.requests.append(self.path)

    def log_message(self, *_):
        pass


def serve(top):
    server = ThreadingHTTPServer(("127.0.0.1", PORT), functools.partial(Handler, directory=top))
    server.is_online, server.requests = True, []
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server


# Each holds a password or a token, which must not reach the jail.
SETTINGS = {
    ".config/pip/pip.conf": f"[global]\nindex-url = {URL}/pip\ntrusted-host = localhost\npassword = decoy\n",
    ".npmrc": f"registry={URL}/npm/\n//localhost/:_authToken=decoy\n",
    ".cargo/config.toml": f"""[source.crates-io]\nreplace-with = "own"\n[source.own]\nregistry = "sparse+{URL}/cargo/"
[registry]\ntoken = "decoy"\n""",
    ".config/go/env": f"GOPROXY={URL}/go,https://user:decoy@localhost:1\nGOSUMDB=off\n",
    ".m2/settings.xml": f"""<settings><servers><server><id>other</id><password>decoy</password></server></servers>
<mirrors><mirror><id>own</id><mirrorOf>*</mirrorOf><url>{URL}/maven</url></mirror></mirrors></settings>""",
}
