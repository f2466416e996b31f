"""A scripted model on loopback, which speaks the OpenAI and the Anthropic protocols."""

import contextlib
import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Request:
    path: str
    headers: dict
    body: dict
    number: int

    @property
    def text(self):
        """All of the prompt's text, in order."""
        contents = [
            self.body.get("system", ""),
            *(found["content"] for found in self.body.get("messages", ())),
        ]
        return "\n".join(
            content
            if isinstance(content, str)
            else "\n".join(block.get("text", "") for block in content)
            for content in contents
        )

    @property
    def schema(self):
        body = self.body
        if "response_format" in body:
            return body["response_format"]["json_schema"]["schema"]
        native = body.get("output_format") or body.get("output_config", {}).get("format")
        return native["schema"] if native else body["tools"][0]["input_schema"]

    def verdict(self, score_for=lambda key, schema: "yes" if schema["type"] == "string" else 1):
        """A reply that fits the schema. The key is None where it asks for one verdict."""
        properties = self.schema["properties"]
        if "type" in properties.get("score", {}) and properties["score"]["type"] != "object":
            return {"score": score_for(None, properties["score"]), "reasoning": "scripted"}
        return {
            key: {
                "score": score_for(key, one["properties"]["score"]),
                "reasoning": f"scripted {key}",
            }
            for key, one in properties.items()
        }


@dataclass
class Raw:
    """A reply as it goes on the wire. With no status, the connection is dropped."""

    status: int | None
    body: object = ""
    headers: dict = field(default_factory=dict)


class Model(ThreadingHTTPServer):
    """`script` takes a Request, and gives a verdict, the reply's text, or a Raw."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, script=Request.verdict):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.script = script
        self.requests = []
        self.in_flight = self.most_in_flight = 0
        self.lock = threading.Lock()
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.env = {
            "OPENAI_BASE_URL": f"{self.url}/v1",
            "OPENAI_API_KEY": "sk-scripted-openai-key",
            "ANTHROPIC_BASE_URL": self.url,
            "ANTHROPIC_API_KEY": "sk-scripted-anthropic-key",
        }

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()


def _envelope(request, text):
    model = request.body.get("model", "model")
    if "/messages" in request.path:
        content = [{"type": "text", "text": text}]
        usage = {"input_tokens": 100, "output_tokens": 10}
        return {
            "id": "m",
            "type": "message",
            "role": "assistant",
            "model": model,
            "content": content,
            "stop_reason": "end_turn",
            "usage": usage,
        }
    choice = {
        "index": 0,
        "finish_reason": "stop",
        "message": {"role": "assistant", "content": text},
    }
    usage = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}
    return {
        "id": "c",
        "object": "chat.completion",
        "created": 1,
        "model": model,
        "choices": [choice],
        "usage": usage,
    }


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def do_POST(self):
        server = self.server
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        with server.lock:
            headers = {name.lower(): value for name, value in self.headers.items()}
            server.requests.append(
                request := Request(self.path, headers, body, len(server.requests))
            )
            server.in_flight += 1
            server.most_in_flight = max(server.most_in_flight, server.in_flight)
        try:
            reply = server.script(request)
        finally:
            with server.lock:
                server.in_flight -= 1
        if not isinstance(reply, Raw):
            reply = Raw(
                200, _envelope(request, json.dumps(reply) if isinstance(reply, dict) else reply)
            )
        if reply.status is None:
            return
        content = (reply.body if isinstance(reply.body, str) else json.dumps(reply.body)).encode()
        with contextlib.suppress(ConnectionError):
            self.send_response(reply.status)
            headers = {
                "content-type": "application/json",
                "content-length": len(content),
                **reply.headers,
            }
            for name, value in headers.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(content)
