"""Trains SmolLM2-135M to use mcp-server-time, and prints how it then does: `python time_zones.py WORK [FLAG...]`."""

import json
import random
import re
import sys
from datetime import datetime
from pathlib import Path
from statistics import fmean
from zoneinfo import ZoneInfo

from atlas_trainer.examples import record
from atlas_trainer.router import Messages, Router
from common import PLAIN_GRPO, SMALL, Json, local_model, router, serving, train, work_folder, write_lines

WARM_START = 24
TRAINING = 100
TESTED = 20
GRPO_STEPS = 2
GROUP = 4
OUTPUT_TOKENS = 70
# None of these changes its clocks, so an answer is the same on every day.
TRAINING_ZONES = [
    "Asia/Tokyo",
    "Asia/Dubai",
    "Africa/Lagos",
    "America/Lima",
    "Asia/Kolkata",
    "Pacific/Honolulu",
    "Asia/Bangkok",
    "Africa/Nairobi",
    "America/Phoenix",
    "Australia/Perth",
    "Asia/Karachi",
    "Europe/Moscow",
    "America/Caracas",
    "Asia/Dhaka",
]
TEST_ZONES = [
    "Asia/Seoul",
    "Africa/Accra",
    "America/Bogota",
    "Asia/Riyadh",
    "Australia/Brisbane",
    "Asia/Colombo",
    "Europe/Istanbul",
    "America/Panama",
]
TRAINING_WORDINGS = [
    "It is {time} in {source}. What time is it in {target}?",
    "Convert {time} from {source} to {target}.",
    "What time is it in {target} when it is {time} in {source}?",
    "A call starts at {time} in {source}. When is that in {target}?",
    "Give {time} {source} time as a time in {target}.",
]
TEST_WORDINGS = [
    "My flight leaves {source} at {time}. What do the clocks in {target} show then?",
    "If the time in {source} is {time}, tell me the time in {target}.",
    "For someone in {target}, when is a meeting held at {time} in {source}?",
]
TOOL = f"""
[tools.time]
command = {json.dumps(sys.executable)}
args = ["-m", "mcp_server_time", "--local-timezone", "UTC"]
max_calls = 2
"""


def make_task(rng: random.Random, zones: list[str], wordings: list[str]) -> Json:
    """The reference comes from Python's own database of zones."""
    while True:
        source, target = rng.sample(zones, 2)
        moment = datetime.now(ZoneInfo(source)).replace(hour=rng.randrange(24), minute=rng.randrange(0, 60, 5))
        time, answer = f"{moment:%H:%M}", f"{moment.astimezone(ZoneInfo(target)):%H:%M}"
        if answer != time:
            arguments = {"source_timezone": source, "time": time, "target_timezone": target}
            query = rng.choice(wordings).format(source=source, time=time, target=target)
            return {"query": query, "reference": answer, "grader": "contains", "arguments": arguments}


def accuracy(work: Path, name: str, model: object) -> float:
    pool, log = work / f"{name}.toml", work / f"{name}.log"
    pool.write_text(local_model("small", model) + TOOL)
    files = ["--pool", pool, "--queries", work / "test.jsonl", "--out", log]
    router("collect", *files, "--max-output-tokens", OUTPUT_TOKENS)
    outcomes = [outcome for line in log.read_text().splitlines() for outcome in json.loads(line)["outcomes"]]
    return fmean(outcome["correct"] for outcome in outcomes if outcome["tool"])


def main() -> None:
    work, rng = work_folder(), random.Random(0)
    training = [make_task(rng, TRAINING_ZONES, TRAINING_WORDINGS) for _ in range(TRAINING)]
    write_lines(work / "train.jsonl", training[WARM_START:])
    write_lines(work / "test.jsonl", [make_task(rng, TEST_ZONES, TEST_WORDINGS) for _ in range(TESTED)])
    arguments = {task["query"]: task["arguments"] for task in training}

    def scripted_turn(seen: Messages) -> str:
        if seen[-1]["content"] in arguments:
            return json.dumps({"name": "time__convert_time", "arguments": arguments[seen[-1]["content"]]})
        _source, target = re.findall(r"T(\d\d:\d\d):", seen[-1]["content"])
        return f"It is {target}."

    (work / "pool.toml").write_text(local_model("small", SMALL) + TOOL)
    with serving(work, "--pool", work / "pool.toml") as address:
        server = Router(address, pair={"model": "small", "tool": "time"})
        tasks = [json.dumps(task) for task in training[:WARM_START]]
        record(server, tasks, lambda waiting: {0: scripted_turn(waiting[0])}, "a script", work / "episodes.jsonl")
        effort = ["--steps", GRPO_STEPS, "--group", GROUP, "--turn-tokens", OUTPUT_TOKENS]
        train(work, address, "--pair", "small@@time", *effort, *PLAIN_GRPO)
    for name, model in (("untrained", SMALL), ("trained", work / "trained/model")):
        print(f"{name}, with the server: {accuracy(work, name, model):.3f} right")


if __name__ == "__main__":
    main()
