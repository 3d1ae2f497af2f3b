"""The internet of the network tests: a resolver, web servers, a proxy and sshd, in their namespace.

Every query, request and proxied connection goes to the file `log`. Usage: servers.py DIRECTORY
"""

import functools
import http.server
import itertools
import os
import select
import socket
import socketserver
import ssl
import subprocess
import sys
import threading

PUBLIC, PRIVATE = "198.18.5.1", "10.9.8.7"
REBINDING = itertools.cycle([PUBLIC, PRIVATE])
SPECIAL = {"lan": PRIVATE, "loop": "127.0.0.1", "own": "203.0.113.7", "tunnel": "198.18.7.1"}


def log(line):
    with open("log", "a") as file:
        file.write(line + "\n")


class Resolver(socketserver.BaseRequestHandler):
    def handle(self):
        query, channel = self.request
        labels, at = [], 12
        while query[at]:
            labels.append(query[at + 1 : at + 1 + query[at]].decode())
            at += query[at] + 1
        log("query " + ".".join(labels))
        answer = b""
        if query[at + 2] == 1 and labels[0] != "unknown":
            address = next(REBINDING) if labels[0] == "rebind" else SPECIAL.get(labels[0], PUBLIC)
            answer = bytes.fromhex("c00c00010001000000000004") + socket.inet_aton(address)
        counts = bytes([0, 1, 0, bool(answer), 0, 0, 0, 0])
        channel.sendto(query[:2] + b"\x81\x80" + counts + query[12 : at + 5] + answer, self.client_address)


class Web(http.server.SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def do_GET(self):
        log(f"request {self.headers['Host']} {self.path} at {self.connection.getsockname()[0]}")
        if "Authorization" in self.headers:
            log(f"authorization {self.headers['Authorization']}")
        if self.path == "/socket":
            self.wfile.write(b"HTTP/1.1 101 Switching\r\n\r\n")
            self.wfile.write(self.rfile.readline().upper())
            self.close_connection = True
        else:
            super().do_GET()

    def do_POST(self):
        size = int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(size)
        while "Transfer-Encoding" in self.headers:
            size = int(self.rfile.readline(), 16)
            body += self.rfile.read(size + 2)[:-2]
            if size == 0:
                break
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))


class Count(socketserver.StreamRequestHandler):
    """Answers only once the client has closed its sending side."""

    def handle(self):
        count = len(self.rfile.read())
        log(f"counted {count}")
        self.wfile.write(b"x" * count)


class Proxy(socketserver.StreamRequestHandler):
    """Like most proxies, it tunnels only to port 443."""

    def handle(self):
        head = b"".join(itertools.takewhile(lambda line: line.strip(), self.rfile)).decode()
        method, target, _ = head.split(None, 2)
        log(f"proxy {method} {target}")
        if "Proxy-Authorization: Basic dXNlcjpkZWNveUA=" not in head:
            return self.wfile.write(b"HTTP/1.1 407 No\r\n\r\n")
        if method != "CONNECT":
            return self.wfile.write(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\nhello")
        if not target.endswith(":443"):
            return self.wfile.write(b"HTTP/1.1 403 No\r\n\r\n")
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        with socket.create_connection((PUBLIC, 443)) as far:
            other = {far: self.connection, self.connection: far}
            while data := (side := select.select(list(other), [], [])[0][0]).recv(65536):
                other[side].sendall(data)


class Ssh(socketserver.BaseRequestHandler):
    def handle(self):
        command = ["/usr/sbin/sshd", "-i", "-f", os.path.abspath("sshd_config")]
        subprocess.run(command, stdin=self.request, stdout=self.request, check=False)


class Server(socketserver.ThreadingTCPServer):
    request_queue_size = 2048
    daemon_threads = True

    def handle_error(self, *_):
        pass


os.chdir(sys.argv[1])
web = functools.partial(Web, directory="www")
servers = [Server(("", port), handler) for port, handler in [(443, web), (80, web), (8080, web), (7, Count)]]
servers += [Server(("", 3128), Proxy), Server(("", 22), Ssh), socketserver.UDPServer(("127.0.0.1", 53), Resolver)]
tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain("cert.pem", "key.pem")
servers[0].socket = tls.wrap_socket(servers[0].socket, server_side=True, do_handshake_on_connect=False)
for server in servers:
    threading.Thread(target=server.serve_forever, daemon=True).start()
print("ready", flush=True)
sys.stdin.read()
