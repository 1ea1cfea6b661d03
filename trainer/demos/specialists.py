"""Three scripted models, each of which knows one subject, and questions for them."""

import json
import random
import threading
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from towns import SYLLABLES

# A name says nothing of its subject, and is one token.
SPECIALIST_IN = {"rivers": "red", "music": "green", "food": "blue"}
WORDINGS = tomllib.loads(Path(__file__).with_name("subjects.toml").read_text(encoding="utf-8"))
ANSWERS = range(10, 100)
# The same for every call, so that a shorter sub-query earns nothing.
USAGE = {"prompt_tokens": 20, "completion_tokens": 2}


@dataclass
class Question:
    text: str
    name: str
    subject: str
    answer: int


def make_questions(counts: dict[str, int]) -> dict[str, list[Question]]:
    """For each split. The subjects come in turn, as do the wordings of each, and no name comes twice."""
    names = [(a + b + c).title() for a in SYLLABLES for b in SYLLABLES for c in ("a", "en", "is")]
    random.Random(0).shuffle(names)
    subjects = list(SPECIALIST_IN)

    def make(split: str, number: int) -> Question:
        turn, subject = number // len(subjects), subjects[number % len(subjects)]
        wordings, name = WORDINGS[split][subject], names.pop()
        text = wordings[turn % len(wordings)].format(name)
        return Question(text, name, subject, random.Random(name).choice(ANSWERS))

    return {split: [make(split, number) for number in range(count)] for split, count in counts.items()}


def reply(model: str, sub_query: str, questions: list[Question]) -> int:
    """Outside its subject a model makes up a wrong number, so only the reward tells a good reply from a bad one."""
    asked = next((question for question in questions if question.name in sub_query), None)
    if asked and SPECIALIST_IN[asked.subject] == model:
        return asked.answer
    return random.Random(model + sub_query).choice([n for n in ANSWERS if not asked or n != asked.answer])


@contextmanager
def serving_specialists(questions: list[Question]) -> Iterator[str]:
    """Serves them as OpenAI's chat API does, and gives their part of a pool file, at nominal prices."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            text = str(reply(request["model"], request["messages"][-1]["content"], questions))
            choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps({"choices": [choice], "usage": USAGE}).encode())

        def log_message(self, *_: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        keys = f'base_url = "http://127.0.0.1:{server.server_port}/v1"\ninput_price = 1\noutput_price = 1\n'
        try:
            yield "".join(f"[models.{name}]\n{keys}" for name in SPECIALIST_IN.values())
        finally:
            server.shutdown()
