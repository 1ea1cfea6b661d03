"""A fake upstream that gives each model's logged reply, and keeps its own bill."""

import json
import threading
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from quality import Json, Table, read


def name_of(outcome: Json) -> str:
    """A replay runs no tools, so each pair becomes a model."""
    return str(outcome["model"]) + (f" with {outcome['tool']}" if outcome.get("tool") else "")


def reply_of(outcome: Json) -> str:
    stated = "I don't know." if outcome.get("answer") is None else json.dumps({"answer": outcome["answer"]})
    return str(outcome.get("reply", stated))


class Replay(ThreadingHTTPServer):
    """As a judge, it gives the logged grades."""

    request_queue_size = 128

    def __init__(self, table: Table) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.rows = {row["query"]: row for row in read(table.train) + read(table.test)}
        models = tomllib.loads(table.pool.read_text())["models"]
        self.prices = {name_of(at): models[at["model"]] for row in self.rows.values() for at in row["outcomes"]}
        self.bills: list[float] = []

    def pool(self) -> str:
        url = f"http://127.0.0.1:{self.server_port}/v1"
        prices = "input_price = {input_price}\noutput_price = {output_price}\n"
        return "".join(
            f'[models."{name}"]\nbase_url = "{url}"\n{prices.format(**of)}' for name, of in self.prices.items()
        )

    def cost(self, model: str, input_tokens: int, output_tokens: int) -> float:
        return (
            float(input_tokens * self.prices[model]["input_price"] + output_tokens * self.prices[model]["output_price"])
            / 1e6
        )

    def outcome(self, query: str, model: str) -> Json:
        return dict(next(at for at in self.rows[query]["outcomes"] if name_of(at) == model))

    def answer(self, request: Json) -> Json:
        text = request["messages"][-1]["content"]
        if text in self.rows:
            outcome = self.outcome(text, request["model"])
            reply, tokens = reply_of(outcome), (outcome["input_tokens"], outcome["output_tokens"])
        else:
            asked = json.loads(text)
            grades = {reply_of(at).strip(): at["correct"] for at in self.rows[asked["query"][0]["content"]]["outcomes"]}
            reply = json.dumps({"scores": [float(grades[attempt.strip()]) for attempt in asked["attempts"]]})
            tokens = (len(json.dumps(request["messages"])) // 4, len(reply) // 4)
        self.bills.append(self.cost(request["model"], *tokens))
        usage = {"prompt_tokens": tokens[0], "completion_tokens": tokens[1]}
        return {"choices": [{"message": {"content": reply}, "finish_reason": "stop"}], "usage": usage}


class Handler(BaseHTTPRequestHandler):
    server: Replay
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        body = json.dumps(self.server.answer(json.loads(self.rfile.read(int(self.headers["content-length"]))))).encode()
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass


@contextmanager
def replaying(table: Table) -> Iterator[Replay]:
    with Replay(table) as replay:
        threading.Thread(target=replay.serve_forever, daemon=True).start()
        yield replay
        replay.shutdown()
