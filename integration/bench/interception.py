#!/usr/bin/env python3
"""Secrets, beside srt, in a network namespace of its own. Usage, as root: interception.py BINARY [SRT]"""

import http.server
import json
import os
import ssl
import statistics
import subprocess
import threading
from pathlib import Path

from network import ADDRESS, NAME, in_own_network, peak_mebibytes, route_name
from timing import compare

VALUE, BLOCK = "decoy-0123456789-abcdefghijklmn", os.urandom(1 << 20)
REQUESTS = f"""import http.client, os, statistics, time, urllib.parse, base64
proxy = urllib.parse.urlsplit(os.environ.get("HTTPS_PROXY", ""))
connection = http.client.HTTPSConnection(proxy.hostname or "{NAME}", proxy.port)
if proxy.hostname:
    login = base64.b64encode(urllib.parse.unquote(f"{{proxy.username}}:{{proxy.password}}").encode()).decode()
    connection.set_tunnel("{NAME}", headers={{"Proxy-Authorization": "Basic " + login}})
def once():
    start = time.perf_counter()
    connection.request("GET", "/small", headers={{"Authorization": os.environ.get("TOKEN", "{VALUE}")}})
    assert connection.getresponse().read() == b"hello"
    return time.perf_counter() - start
print(1000 * statistics.median(once() for _ in range(1000)))"""


class Api(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        if self.headers["Authorization"] != VALUE:
            self.wfile.write(b"HTTP/1.1 401 No\r\nContent-Length: 0\r\n\r\n")
        elif self.path == "/small":
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nhello")
        else:
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % (1 << 30))
            for _ in range(1024):
                self.wfile.write(BLOCK)


def serve() -> None:
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem"
    names = f"-subj /CN=test -addext subjectAltName=DNS:{NAME} -addext basicConstraints=CA:FALSE"
    subprocess.run(f"{make} {names}", shell=True, check=True, cwd="..", capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("../cert.pem", "../key.pem")
    server = http.server.ThreadingHTTPServer((ADDRESS, 443), Api)
    server.socket = tls.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()


def main(jail: str, srt: str | None) -> None:
    route_name()
    serve()
    for name in [name for name in os.environ if "CERT" in name or "_CA" in name]:
        del os.environ[name]
    os.environ["TOKEN"] = VALUE
    with_secret = [jail, "run", "--secret", f"TOKEN@{NAME}", "--"]
    compare("Start", {"jail": [jail, "run", "--", "true"], "jail, with a secret": [*with_secret, "true"]}, 500)

    os.environ["SSL_CERT_FILE"] = os.environ["NODE_EXTRA_CA_CERTS"] = os.path.abspath("../cert.pem")
    wrappers = {"direct": [], "jail, with a secret": with_secret}
    if srt:
        network = {"allowedDomains": [NAME, ADDRESS], "deniedDomains": [], "tlsTerminate": {}}
        files = {"denyRead": [], "allowWrite": ["."], "denyWrite": []}
        Path("../srt.json").write_text(json.dumps({"network": network, "filesystem": files}))
        wrappers["srt, ending TLS"] = [srt, "-s", os.path.abspath("../srt.json"), "--"]

    Path("requests.py").write_text(REQUESTS)
    rounds = [
        {
            name: float(subprocess.check_output([*wrapper, "python3", "requests.py"]))
            for name, wrapper in wrappers.items()
        }
        for _ in range(5)
    ]
    print("\nA request on an open connection (median of 5 medians of 1,000)")
    for name in wrappers:
        print(f"  {name:<34}{statistics.median(each[name] for each in rounds):>10.3f} ms", flush=True)

    Path("download").write_text(f'curl -fso /dev/null -H "Authorization: $TOKEN" https://{NAME}/')
    compare("A download of 1 GiB", {name: [*wrapper, "sh", "download"] for name, wrapper in wrappers.items()}, 5)
    command = [*with_secret, "sh", "-c", "sh download && echo && read line"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as running:
        assert running.stdout is not None and running.stdout.readline()
        print(f"\nSupervisor, init, relay and interceptor peak at {peak_mebibytes(running.pid):.1f} MiB together")
        running.communicate("\n")


if __name__ == "__main__":
    in_own_network(main)
