"""A scripted model on loopback. It speaks as OpenAI, Anthropic, Bedrock, Gemini and JEV do."""

import contextlib
import json
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Request:
    path: str
    headers: dict
    body: dict
    number: int
    time: float = field(default_factory=time.monotonic)

    @property
    def protocol(self):
        marks = {
            "/messages": "anthropic",
            "/converse": "bedrock",
            ":generateContent": "gemini",
            "/systemone": "jev",
        }
        return next((name for mark, name in marks.items() if mark in self.path), "openai")

    @property
    def blocks(self):
        """All of the prompt's blocks, in order."""
        body = self.body
        contents = [
            body.get("system", ""),
            *(found["content"] for found in body.get("messages", ())),
        ]
        if self.protocol == "gemini":
            contents = [found["parts"] for found in (body["system_instruction"], *body["contents"])]
        if self.protocol == "jev":
            contents = [body["state"], *(one["instructions"] for one in body["questions"].values())]
        return [
            block
            for content in contents
            for block in ([{"text": content}] if isinstance(content, str) else content)
        ]

    @property
    def text(self):
        """All of the prompt's text, in order."""
        return "\n".join(block.get("text", "") for block in self.blocks)

    @property
    def schema(self):
        body = self.body
        if "response_format" in body:
            return body["response_format"]["json_schema"]["schema"]
        if "generationConfig" in body:
            return body["generationConfig"]["response_json_schema"]
        if "outputConfig" in body:
            return json.loads(
                body["outputConfig"]["textFormat"]["structure"]["jsonSchema"]["schema"]
            )
        if "toolConfig" in body:
            return body["toolConfig"]["tools"][0]["toolSpec"]["inputSchema"]["json"]
        native = body.get("output_format") or body.get("output_config", {}).get("format")
        return native["schema"] if native else body["tools"][0]["input_schema"]

    def verdict(self, score_for=lambda key, schema: "yes" if schema["type"] == "string" else 1):
        """A reply that fits the schema. The key is None where it asks for one verdict."""
        if self.protocol == "jev":
            return {key: jev_answer(one, 1) for key, one in self.body["questions"].items()}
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


def jev_answer(question, number):
    """`number` is a probability, or a level."""
    if question["type"] == "noul":
        return {"type": "noul", "noul": number}
    levels = dict(enumerate(question["criteria"]))
    return {
        "type": "score",
        "score": number,
        "confidence": 0.9,
        "legend": levels,
        "probabilities": dict.fromkeys(levels, 1 / len(levels)),
    }


@dataclass
class Raw:
    """A reply as it goes on the wire. With no status, the connection is dropped."""

    status: int | None
    body: object = ""
    headers: dict = field(default_factory=dict)
    seconds_a_byte: float = 0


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
        self.env_of_other_providers = {
            "OPENROUTER_API_BASE": f"{self.url}/openrouter",
            "OPENROUTER_API_KEY": "sk-scripted-openrouter-key",
            "GEMINI_API_BASE": f"{self.url}/gemini",
            "GEMINI_API_KEY": "scripted-gemini-key",
            "AWS_BEDROCK_RUNTIME_ENDPOINT": self.url,
            "AWS_ACCESS_KEY_ID": "SCRIPTEDACCESSKEY",
            "AWS_SECRET_ACCESS_KEY": "scripted-aws-secret",
            "AWS_REGION_NAME": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "TYPESAFE_BASE_URL": self.url,
            "TYPESAFE_API_KEY": "scripted-typesafe-key",
        }

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()


def envelope(request, text, stop=None):
    """The body of a reply with this text. `stop` is why it ended, in the provider's word."""
    model = request.body.get("model", "model")
    match request.protocol:
        case "anthropic":
            content = {"type": "text", "text": text}
            if "tool_choice" in request.body:
                name = request.body["tools"][0]["name"]
                content = {"type": "tool_use", "id": "t", "name": name, "input": json.loads(text)}
            return {
                "id": "m",
                "type": "message",
                "role": "assistant",
                "model": model,
                "content": [] if text is None else [content],
                "stop_reason": stop or "end_turn",
                "usage": {"input_tokens": 100, "output_tokens": 10},
            }
        case "bedrock":
            content = {"text": text}
            if text and "toolConfig" in request.body:
                name = request.body["toolConfig"]["tools"][0]["toolSpec"]["name"]
                content = {"toolUse": {"toolUseId": "t", "name": name, "input": json.loads(text)}}
            return {
                "output": {"message": {"role": "assistant", "content": [content] * bool(text)}},
                "stopReason": stop or "end_turn",
                "usage": {"inputTokens": 100, "outputTokens": 10, "totalTokens": 110},
                "metrics": {"latencyMs": 1},
            }
        case "gemini":
            content = {"content": {"role": "model", "parts": [{"text": text}]}} if text else {}
            return {
                "candidates": [{**content, "finishReason": stop or "STOP"}],
                "usageMetadata": {
                    "promptTokenCount": 100,
                    "candidatesTokenCount": 10,
                    "totalTokenCount": 110,
                },
            }
        case "jev":
            usage = {"input_tokens": 100, "output_tokens": 10}
            return {"model": model, "answers": json.loads(text), "usage": usage}
    message = {"role": "assistant", "content": text}
    return {
        "id": "c",
        "object": "chat.completion",
        "created": 1,
        "model": model,
        "choices": [{"index": 0, "finish_reason": stop or "stop", "message": message}],
        "usage": {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110},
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
                200, envelope(request, json.dumps(reply) if isinstance(reply, dict) else reply)
            )
        if reply.status is not None:
            with contextlib.suppress(ConnectionError):
                self._send(reply)

    def _send(self, reply):
        content = (reply.body if isinstance(reply.body, str) else json.dumps(reply.body)).encode()
        self.send_response(reply.status)
        headers = {"content-type": "application/json", "content-length": len(content)}
        for name, value in (headers | reply.headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        while reply.seconds_a_byte and content:
            self.wfile.write(content[:1])
            content = content[1:]
            time.sleep(reply.seconds_a_byte)
        self.wfile.write(content)
