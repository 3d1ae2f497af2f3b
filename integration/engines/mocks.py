"""A scripted model behind each vendor's API, a token endpoint and a web page, all on one loopback port."""

import base64
import json
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def token(name):
    """An unsigned token of the shape that Codex reads its account from."""
    account = {"chatgpt_account_id": "made-up", "chatgpt_plan_type": "plus"}
    claims = {"sub": name, "email": "test@example.org", "exp": int(time.time()) + 10**6}
    parts = [{"alg": "none"}, {**claims, "https://api.openai.com/auth": account}, name]
    return ".".join(base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") for part in parts)


class Model(ThreadingHTTPServer):
    """Makes the calls of `script` one a turn, and keeps the result of each under its label."""

    def __init__(self, address=("127.0.0.1", 0), tls=None):
        super().__init__(address, Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        self.port = self.server_address[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self.play({})
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def play(self, script):
        self.script, self.results, self.requests, self.keys, self.pages = script, {}, [], set(), []
        self.authorizations = []

    def next_call(self):
        """A call is a tool and its arguments, or a function that makes those from the results so far."""
        for label, call in self.script.items():
            if label not in self.results:
                return (label, *(call(self.results) if callable(call) else call))
        return None

    def heard(self):
        """All that the engine has sent."""
        return json.dumps(self.requests)

    def tools(self):
        return json.dumps([request.get("tools") for request in self.requests])

    def handle_error(self, request, client_address):
        # An engine that exits resets its connections.
        if not isinstance(sys.exception(), OSError):
            super().handle_error(request, client_address)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def answer(self, kind, text, status=200):
        self.send_response(status)
        self.send_header("content-type", kind)
        self.send_header("content-length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())

    def stream(self, events):
        self.answer("text/event-stream", "".join(f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in events))

    def do_GET(self):
        if self.path.endswith("/accounts/check"):
            return self.answer("application/json", json.dumps({"accounts": [{"id": "made-up"}]}))
        if not self.path.startswith("/page"):
            return self.answer("application/json", "{}", 404)
        self.server.pages.append(self.headers["host"] + self.path)
        self.server.authorizations.append(self.headers["authorization"])
        self.answer("text/plain", "a page of the mock")

    def do_POST(self):
        body, path = self.rfile.read(int(self.headers.get("content-length", 0))), self.path.split("?")[0]
        if path.endswith("/oauth/token"):
            fresh = {"access_token": token("new"), "refresh_token": "rotated", "expires_in": 10**6}
            return self.answer(
                "application/json", json.dumps({**fresh, "id_token": token("id"), "scope": "user:inference"})
            )
        if not path.endswith(("/messages", "/responses")):
            return self.answer("application/json", "{}", 404)
        request = json.loads(body)
        self.server.requests.append(request)
        self.server.keys.add(self.headers["x-api-key"] or self.headers["authorization"])
        self.stream(self.for_claude(request) if path.endswith("/messages") else self.for_codex(request))

    def for_claude(self, request):
        for block in (b for m in request["messages"] if isinstance(m["content"], list) for b in m["content"]):
            if block["type"] == "tool_result":
                self.server.results[block["tool_use_id"]] = text_of(block.get("content", ""))
        call = request.get("tools") and self.server.next_call()
        if call:
            block = {"type": "tool_use", "id": call[0], "name": call[1], "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(call[2])}
        else:
            block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": "all-done"}
        usage = {"input_tokens": 1, "output_tokens": 1}
        message = {"id": f"m{len(self.server.requests)}", "role": "assistant", "model": request["model"]}
        return [
            {"type": "message_start", "message": {**message, "type": "message", "content": [], "usage": usage}},
            {"type": "content_block_start", "index": 0, "content_block": block},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": {"stop_reason": "tool_use" if call else "end_turn"}, "usage": usage},
            {"type": "message_stop"},
        ]

    def for_codex(self, request):
        for item in request["input"]:
            if item.get("type", "").endswith("call_output"):
                self.server.results[item["call_id"]] = text_of(item["output"])
        # The screen also asks for a title, in a turn that can run no tool.
        match None if "title" in json.dumps(request.get("text")) else self.server.next_call():
            case None:
                words = [{"type": "output_text", "text": "all-done"}]
                item = {"type": "message", "role": "assistant", "content": words}
            case (label, name, str(text)):
                item = {"type": "custom_tool_call", "call_id": label, "name": name, "input": text}
            case (label, name, arguments):
                space, _, name = name.rpartition(".")
                item = {"type": "function_call", "call_id": label, "name": name, "arguments": json.dumps(arguments)}
                item["namespace"] = space or None
        response = {"id": f"r{len(self.server.requests)}"}
        return [
            {"type": "response.created", "response": response},
            {"type": "response.output_item.done", "item": item},
            {"type": "response.completed", "response": response},
        ]


def text_of(content):
    return content if isinstance(content, str) else "\n".join(part.get("text", part["type"]) for part in content)
