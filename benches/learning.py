"""Reproduces the figures on learning in docs/measurements.md: `python3 benches/learning.py DATA [STEP...]`.

The step `real_judge` needs a model that llama-server serves at JUDGE_URL.
"""

import json
import os
import random
import sys
import tempfile
import threading
import tomllib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from statistics import fmean

from quality import SEEDS, Json, Table, in_parallel, points_of, read, router, score

SMALL_LOG_QUERIES = 300
DRAWS = 20
JUDGE = "gpt-4o"
# A CPU takes many seconds for each, so the shortest are taken.
JUDGED_QUERIES = 12
# llama-server holds the model to this form. Left to itself, a small one runs on.
JUDGE_PARAMS = """
[models.judge.params]
temperature = 0
grammar = 'root ::= "{\\"scores\\": [" [01] ", " [01] "]}"'
"""


def name_of(outcome: Json) -> str:
    """A replay runs no tools, so each pair becomes a model."""
    return str(outcome["model"]) + (f" with {outcome['tool']}" if outcome.get("tool") else "")


def reply_of(outcome: Json) -> str:
    stated = "I don't know." if outcome.get("answer") is None else json.dumps({"answer": outcome["answer"]})
    return str(outcome.get("reply", stated))


class Replay(ThreadingHTTPServer):
    """Gives each model's logged reply, and counts its own bill. As a judge, it gives the logged grades."""

    request_queue_size = 128

    def __init__(self, table: Table) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.rows = {row["query"]: row for row in read(table.train)}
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

    def cost_of_all(self) -> float:
        outcomes = (at for row in self.rows.values() for at in row["outcomes"])
        return sum(self.cost(name_of(at), at["input_tokens"], at["output_tokens"]) for at in outcomes)

    def answer(self, request: Json) -> Json:
        text = request["messages"][-1]["content"]
        if text in self.rows:
            outcome = next(at for at in self.rows[text]["outcomes"] if name_of(at) == request["model"])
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
        table.file("replay.toml").write_text(replay.pool())
        yield replay
        replay.shutdown()


def as_models(table: Table, log: Path) -> Path:
    def renamed(row: Json) -> Json:
        return row | {"outcomes": [at | {"model": name_of(at), "tool": None} for at in row["outcomes"]]}

    return table.subset(f"renamed-{log.name}", map(renamed, read(log)))


def true_score(table: Table, profile: Path) -> float:
    """Against all the table's pairs, whichever of them the profile has."""
    if not table.pairs:
        whole = table.fit("whole", table.train, 0, "--encoder", "static", "--clusters", 1)
        table.pairs = points_of(table.evaluate(whole, "fast")["baselines"]["pairs"])
    return score(points_of(table.evaluate(profile, "fast", as_models(table, table.test))["points"]), table.pairs)


def learn(table: Table, name: str, *flags: object) -> Json:
    queries = table.subset("queries.jsonl", ({"query": row["query"]} for row in read(table.train)))
    files = ["--pool", table.file("replay.toml"), "--queries", queries, "--out", table.file(name)]
    return router("learn", *files, "--max-queries", 10_000, "--encoder", "static", *flags)


def without_labels(table: Table) -> None:
    with replaying(table) as replay:
        scores, costs = [], []
        for seed in SEEDS:
            replay.bills.clear()
            dropped = learn(table, f"voted-{seed}", "--max-cost", 1000, "--seed", seed)["dropped"]
            scores.append(true_score(table, table.file(f"voted-{seed}")))
            costs.append(sum(replay.bills) / replay.cost_of_all())
            print(f"{table.name}, seed {seed}: {scores[-1]:.2f} at {costs[-1]:.3f}, without {len(dropped)} pairs")

        voted = table.file("voted.jsonl")
        grade = ["--grader", "consensus", "--pool", table.file("replay.toml")]
        router("grade", "--outcomes", as_models(table, table.train), "--out", voted, *grade)
        profiles = [
            table.fit("all", voted, seed, "--encoder", "static", pool=table.file("replay.toml")) for seed in SEEDS
        ]
        whole = fmean(true_score(table, profile) for profile in profiles)
    print(f"{table.name}, no labels: {fmean(scores):.2f} at {fmean(costs):.3f} of the cost; all pairs: {whole:.2f}")


def with_judge(table: Table) -> None:
    with replaying(table) as replay:
        for budget in (2, 100):
            replay.bills.clear()
            learned = learn(table, f"judged-{budget}", "--max-cost", budget, "--judge", JUDGE)
            labels = Counter(row["outcomes"][0].get("judge") for row in read(table.file(f"judged-{budget}.jsonl")))
            print(
                f"{table.name}, a judge and ${budget}: billed ${sum(replay.bills):.3f}, "
                f"estimated ${learned['estimate_usd']:.3f}, "
                f"score {true_score(table, table.file(f'judged-{budget}')):.2f}, labels {dict(labels)}"
            )


def real_judge(table: Table) -> None:
    """Each query has one right reply and one wrong one, so a coin would prefer the right one half of the time."""

    def duel(row: Json) -> Json:
        shortest_first = sorted(row["outcomes"], key=lambda at: len(at["reply"]))
        of_kind = [
            next((at for at in shortest_first if at["correct"] == right and at["reply"]), None) for right in (1, 0)
        ]
        return {"query": row["query"], "outcomes": [at for at in of_kind if at]}

    duels = [one for one in map(duel, read(table.train)) if len(one["outcomes"]) == 2]
    duels = sorted(duels, key=lambda one: len(json.dumps(one)))[:JUDGED_QUERIES]
    judge = f'[models.judge]\nbase_url = "{os.environ["JUDGE_URL"]}"\ninput_price = 0\noutput_price = 0\n'
    table.file("judge.toml").write_text(judge + JUDGE_PARAMS)
    files = ["--outcomes", table.subset("duels.jsonl", duels), "--out", table.file("judged.jsonl")]
    flags = ["--pool", table.file("judge.toml"), "--judge", "judge", "--grader", "relative", "--concurrency", 1]
    router("grade", *files, *flags)
    verdicts: Counter[str] = Counter()
    for one, judged in zip(duels, read(table.file("judged.jsonl")), strict=True):
        scores = {at["model"]: at["correct"] for at in judged["outcomes"]}
        right, wrong = (scores[at["model"]] for at in one["outcomes"])
        verdicts[
            "unreadable" if right is None else "tie" if right == wrong else "right" if right > wrong else "wrong"
        ] += 1
    print(f"{table.name}, a real judge: {dict(verdicts)}")


def small_logs(table: Table) -> None:
    def shortfall(seed: int) -> float:
        log = table.subset(f"small-{seed}.jsonl", random.Random(seed).sample(rows, SMALL_LOG_QUERIES))
        profile = table.fit("small", log, seed, "--encoder", "static")
        best = max(router("inspect", "--profile", profile)["pairs"], key=lambda pair: pair["accuracy"])["name"]
        result = table.evaluate(profile, "auto")
        of_best = next(pair["accuracy"] for pair in result["baselines"]["pairs"] if pair["name"] == best)
        return float(100 * (of_best - result["points"][0]["accuracy"]))

    rows = read(table.train)
    shortfalls = in_parallel(shortfall, range(DRAWS))
    print(f"{table.name}, small logs: {fmean(shortfalls):.2f} under the best pair, {max(shortfalls):.2f} at worst")


def main() -> None:
    steps = [
        (without_labels, ["tools", "models"]),
        (with_judge, ["replies"]),
        (real_judge, ["replies"]),
        (small_logs, ["tools", "models", "replies", "code", "chat"]),
    ]
    for step, names in steps:
        if step.__name__ in sys.argv[2:] or not sys.argv[2:]:
            for name in names:
                with tempfile.TemporaryDirectory() as work:
                    step(Table(Path(sys.argv[1]) / name, Path(work)))


if __name__ == "__main__":
    main()
