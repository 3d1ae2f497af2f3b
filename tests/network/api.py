"""A server that wants the token in the file `token`: with TLS on port 8443, plain on 8081, untrusted on 9443.

It serves `www` and the repositories in `git`, and logs each request with its token. Usage: api.py DIRECTORY
"""

import base64
import hashlib
import http.server
import os
import socketserver
import ssl
import struct
import subprocess
import sys
import threading
import time
from pathlib import Path


def frame(first, payload):
    size = len(payload)
    return bytes([first]) + (bytes([size]) if size < 126 else struct.pack("!BQ", 127, size)) + payload


class Api(http.server.SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def token(self):
        sent = self.headers.get("Authorization", "").split(" ")
        return base64.b64decode(sent[1]).decode().split(":")[1] if sent[0] == "Basic" else sent[-1]

    def pieces(self):
        if "Content-Length" in self.headers:
            yield self.rfile.read(int(self.headers["Content-Length"]))
        while "Transfer-Encoding" in self.headers:
            piece = self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2]
            if not piece:
                break
            yield piece

    def answer(self, status, body=b"", headers=(), reason=None):
        self.send_response(status, reason)
        for name, value in [*headers, ("Content-Length", len(body))]:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def stream(self, pieces):
        self.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
        for piece in pieces:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))
            time.sleep(0.002)
        self.wfile.write(b"0\r\n\r\n")

    def do_GET(self):
        with open("log", "a") as log:
            log.write(f"api {self.command} {self.headers['Host']} {self.path} [{self.token()}]\n")
        name, sent = self.path.split("/")[1], self.headers.get("Authorization", "")
        if name == "duplex":
            return self.stream(self.pieces())
        body = b"".join(self.pieces())
        if name == "echo":
            return self.answer(200, str(self.headers).encode() + body, [("Echo", sent), (self.token(), "x")], sent)
        if name == "bytewise":
            return self.stream(bytes([byte]) for byte in sent.encode())
        if name == "socket":
            return self.websocket(sent.encode())
        if name == "redirect":
            return self.answer(302, headers=[("Location", "https://other.test:8443/index.html")])
        if name == "unframed":
            self.close_connection = True
            return self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + sent.encode())
        if self.token() != Path("token").read_text():
            return self.answer(401, b"who?", [("WWW-Authenticate", 'Basic realm="api"')])
        if name == "git":
            return self.git(body)
        if self.command == "GET":
            return super().do_GET()
        self.answer(200, body)

    do_HEAD = do_POST = do_PUT = do_DELETE = do_GET

    def git(self, body):
        path, _, query = self.path.partition("?")
        variables = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": os.getcwd(),
            "GIT_HTTP_EXPORT_ALL": "1",
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "REQUEST_METHOD": self.command,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            "REMOTE_USER": "user",
        }
        head, _, output = subprocess.check_output(["git", "http-backend"], input=body, env=variables).partition(
            b"\r\n\r\n"
        )
        self.answer(200, output, [line.split(": ", 1) for line in head.decode().split("\r\n")])

    def websocket(self, sent):
        """Sends `sent` in two frames with a ping between them, and then echoes one short message 100,000 times over."""
        digest = hashlib.sha1(f"{self.headers['Sec-WebSocket-Key']}258EAFA5-E914-47DA-95CA-C5AB0DC85B11".encode())
        self.wfile.write(
            b"HTTP/1.1 101 Switching\r\nConnection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Accept: %s\r\n\r\n"
            % base64.b64encode(digest.digest())
        )
        self.wfile.write(frame(0x01, sent[:15]) + frame(0x89, b"") + frame(0x80, sent[15:]))
        while True:
            first, size = self.rfile.read(2)
            mask, masked = self.rfile.read(4), self.rfile.read(size & 0x7F)
            if first == 0x81:
                break
        self.wfile.write(frame(0x81, bytes(byte ^ mask[at % 4] for at, byte in enumerate(masked)) * 100_000))
        self.close_connection = True
        self.rfile.read(1)


class Server(socketserver.ThreadingTCPServer):
    request_queue_size = 1024
    daemon_threads = True

    def finish_request(self, request, client_address):
        Api(request, client_address, self, directory="www")

    def handle_error(self, *_):
        pass


os.chdir(sys.argv[1])
for port, prefix in [(8443, ""), (9443, "untrusted-"), (8081, None)]:
    server = Server(("", port), Api)
    if prefix is not None:
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(f"{prefix}cert.pem", f"{prefix}key.pem")
        server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
    threading.Thread(target=server.serve_forever, daemon=True).start()
print("ready", flush=True)
sys.stdin.read()
