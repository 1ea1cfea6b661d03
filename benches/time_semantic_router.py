"""Prints the seconds that semantic-router takes for each test query, with a route for each task."""

import json
import sys
import time
from pathlib import Path

import torch
from semantic_router import IndexedRouter, Route
from semantic_router.encoders import HuggingFaceEncoder

UTTERANCES_A_ROUTE = 20


def read(name: str) -> list[dict[str, str]]:
    return [json.loads(line) for line in (Path(sys.argv[1]) / name).read_text().splitlines()]


def seconds(router: IndexedRouter, query: str) -> float:
    started = time.perf_counter()
    router(query)
    return time.perf_counter() - started


def main() -> None:
    torch.set_num_threads(1)
    utterances: dict[str, list[str]] = {}
    for row in read("train.jsonl"):
        utterances.setdefault(row["task"], []).append(row["query"])
    routes = [Route(name=task, utterances=queries[:UTTERANCES_A_ROUTE]) for task, queries in utterances.items()]
    router = IndexedRouter(encoder=HuggingFaceEncoder(), routes=routes)
    print(json.dumps([seconds(router, row["query"]) for row in read("test.jsonl")]))


if __name__ == "__main__":
    main()
