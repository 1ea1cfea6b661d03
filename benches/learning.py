"""Reproduces the figures on learning in docs/measurements.md: `python3 benches/learning.py DATA [STEP...]`.

The step `recipe_on_training` scores on training queries that the traffic left out, and is for choosing settings.
The step `real_judge` needs a model that llama-server serves at JUDGE_URL.
"""

import json
import os
import random
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from statistics import fmean

from quality import BINARY, Json, Table, in_parallel, read, router
from replay import Replay, name_of, replaying

TRAFFIC_QUERIES = 600
TRAFFIC_DRAWS = 5
MAX_COST = 25
# Choosing settings needs some training queries that are not traffic, and no more than this many.
LEFT_OUT_SHARE = 0.3
MOST_LEFT_OUT = 1000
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


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@contextmanager
def serving(pool: Path) -> Iterator[tuple[str, HTTPConnection]]:
    """The gRPC address of a server with a new database, and a connection to its HTTP port."""
    grpc, http = (f"127.0.0.1:{free_port()}" for _ in range(2))
    flags = ["--pool", str(pool), "--state", f"sqlite://{pool.with_suffix('.db')}", "--listen", grpc, "--http", http]
    with subprocess.Popen([BINARY, "serve", *flags], stderr=subprocess.DEVNULL) as server:
        try:
            while subprocess.run([BINARY, "tenant", "list", "--server", grpc], capture_output=True).returncode:
                assert server.poll() is None, "the server did not start"
                time.sleep(0.1)
            with closing(HTTPConnection(http)) as connection:
                yield grpc, connection
        finally:
            server.terminate()


def ask(connection: HTTPConnection, query: str) -> str:
    """The model that answered."""
    connection.close()
    body = json.dumps({"model": "auto", "messages": [{"role": "user", "content": query}]})
    connection.request("POST", "/v1/chat/completions", body, {"content-type": "application/json"})
    response = connection.getresponse()
    assert response.status == 200, response.read()
    return str(json.load(response)["model"])


def most_accurate(rows: list[Json]) -> str:
    right: Counter[str] = Counter()
    for outcome in (outcome for row in rows for outcome in row["outcomes"]):
        right[name_of(outcome)] += outcome["correct"]
    return right.most_common(1)[0][0]


def follow_readme(table: Table, replay: Replay, name: str, traffic: list[Json], test: list[Json], *flags: str) -> Json:
    """What `learn` said, and what then came of the test queries, by their true grades and the upstream's bill."""
    default = most_accurate(read(table.train))
    checks = "[checks]\nexamples = true\n" if table.name == "code" else ""
    pool = table.file(f"{name}.toml")
    pool.write_text(f'default_model = "{default}"\n{replay.pool()}{checks}')
    with serving(pool) as (address, connection):
        router("tenant", "set", "default", "--keep-queries", 7, "--server", address)
        for row in traffic:
            ask(connection, row["query"])
        files = ["--pool", pool, "--out", table.file(f"{name}.profile")]
        learned = router("learn", *files, "--server", address, "--max-cost", MAX_COST, "--publish", *flags)
        replay.bills.clear()
        served = [replay.outcome(row["query"], ask(connection, row["query"])) for row in test]
    unrouted = [replay.outcome(row["query"], default) for row in test]
    unrouted_usd = sum(replay.cost(default, at["input_tokens"], at["output_tokens"]) for at in unrouted)
    change = fmean(at["correct"] for at in served) - fmean(at["correct"] for at in unrouted)
    return learned | {"true": {"saving": 1 - sum(replay.bills) / unrouted_usd, "accuracy_change": change}}


def draw_traffic(table: Table, draw: int, is_on_training: bool) -> tuple[list[Json], list[Json]]:
    """The traffic, and the queries to score on. A table with too few gives all that it has, in another order."""
    rows = read(table.train)
    random.Random(draw).shuffle(rows)
    if not is_on_training:
        return rows[:TRAFFIC_QUERIES], read(table.test)
    count = min(TRAFFIC_QUERIES, int((1 - LEFT_OUT_SHARE) * len(rows)))
    return rows[:count], rows[count : count + MOST_LEFT_OUT]


def recipe(table: Table, *flags: str, is_on_training: bool = False) -> None:
    def run(draw: int) -> Json:
        with replaying(table) as replay:
            traffic, test = draw_traffic(table, draw, is_on_training)
            return follow_readme(table, replay, f"{len(flags)}-{draw}", traffic, test, "--seed", str(draw), *flags)

    runs = in_parallel(run, range(TRAFFIC_DRAWS))
    held: Counter[str] = Counter()
    for one in runs:
        advice, figures = one["advice"], []
        for name, true in one["true"].items():
            said = advice[name]
            held[name] += said["low"] <= true <= said["high"]
            figures.append(f"{name} {true:+.3f}, said {said['mean']:+.3f} ({said['low']:+.3f} to {said['high']:+.3f})")
        setting = f"{advice['mode']} at {advice['alpha']:.4f}, published {one['published']}"
        print(f"  {one['queries']} queries for ${one['cost_usd']:.2f}, {setting}: {'; '.join(figures)}")
    lost = -100 * fmean(one["true"]["accuracy_change"] for one in runs)
    cost = 1 - fmean(one["true"]["saving"] for one in runs)
    print(f"{table.name} {' '.join(flags)}: {lost:.2f} points lost at {cost:.3f} of the cost, held {dict(held)}")


def recipe_with_judge(table: Table) -> None:
    recipe(table, "--judge", JUDGE)


def recipe_on_training(table: Table) -> None:
    recipe(table, is_on_training=True)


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
    steps: list[tuple[Callable[[Table], None], list[str]]] = [
        (recipe, ["replies", "tools", "code"]),
        (recipe_with_judge, ["replies"]),
        (recipe_on_training, ["replies", "tools", "code"]),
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
