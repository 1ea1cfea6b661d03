"""Reproduces the figures on tools in docs/measurements.md: `python3 benches/paper_tools.py DATA [STEP...]`.

The step `pictures` needs Pillow, Tesseract, and SmolVLM-256M served at VISION_URL.
"""

import json
import os
import random
import sys
import tempfile
import threading
from collections import defaultdict
from collections.abc import Callable
from http.server import ThreadingHTTPServer
from pathlib import Path
from statistics import fmean, median

from quality import Json, read, router
from replay import Handler

READER = '[models.reader]\nlocal = "HuggingFaceTB/SmolLM2-360M-Instruct"\ninput_price = 1\noutput_price = 1\n'
# A CPU takes seconds for each call to a real model, so those steps take samples.
READER_QUESTIONS = 60
VOTE_QUESTIONS = 40
PICTURES = 30


class Echo(ThreadingHTTPServer):
    """A model that repeats the passages that it was given, without the question."""

    def answer(self, request: Json) -> Json:
        passages, _, _ = request["messages"][-1]["content"].rpartition("</data>")
        usage = {"prompt_tokens": 1, "completion_tokens": 1}
        return {"choices": [{"message": {"content": passages or "None."}, "finish_reason": "stop"}], "usage": usage}


def write(file: Path, rows: list[Json]) -> Path:
    file.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return file


def collect(work: Path, pool: str, queries: list[Json], *flags: object) -> list[Json]:
    log = work / "log.jsonl"
    log.unlink(missing_ok=True)
    (work / "pool.toml").write_text(pool)
    files = ["--pool", work / "pool.toml", "--queries", write(work / "queries.jsonl", queries), "--out", log]
    router("collect", *files, "--concurrency", 1, *flags)
    return read(log)


def by_pair(log: list[Json], value: Callable[[Json], float]) -> dict[str, float]:
    values = defaultdict(list)
    for outcome in (outcome for row in log for outcome in row["outcomes"]):
        values[outcome["tool"] or outcome["model"]].append(value(outcome))
    return {pair: round(fmean(of_pair), 3) for pair, of_pair in values.items()}


def accuracies(log: list[Json]) -> dict[str, float]:
    return by_pair(log, lambda outcome: outcome["correct"])


def documents(folder: Path) -> str:
    return f'[tools.documents]\nbuiltin = "documents"\npath = {json.dumps(str(folder.resolve()))}\n'


def search(data: Path, work: Path) -> None:
    echo = Echo(("127.0.0.1", 0), Handler)
    threading.Thread(target=echo.serve_forever, daemon=True).start()
    url = f"http://127.0.0.1:{echo.server_port}/v1"
    pool = f'[models.echo]\nbase_url = "{url}"\nnative_tools = false\ninput_price = 0\noutput_price = 0\n'
    for split in ("train", "test"):
        log = collect(work, pool + documents(data / "articles"), read(data / f"{split}.jsonl"))
        print(f"{split}: a passage has the reference for {accuracies(log)['documents']} of {len(log)}")

    words = [word for article in sorted((data / "articles").iterdir()) for word in article.read_text().split()]
    rng = random.Random(0)
    for passages in (10_000, 100_000):
        folder = work / str(passages)
        folder.mkdir()
        for file in range(passages // 100):
            (folder / f"{file}.txt").write_text("\n\n".join(" ".join(rng.choices(words, k=100)) for _ in range(100)))
        log = collect(work, pool + documents(folder), read(data / "test.jsonl"))
        added = median(row["outcomes"][1]["latency_ms"] - row["outcomes"][0]["latency_ms"] for row in log)
        print(f"{passages} passages: a search adds {added} ms")


def reading(data: Path, work: Path) -> None:
    questions = random.Random(0).sample(read(data / "test.jsonl"), READER_QUESTIONS)
    log = collect(work, READER + documents(data / "articles"), questions, "--max-output-tokens", 40)
    print(f"right, of {len(log)}: {accuracies(log)}")


def voting(_data: Path, work: Path) -> None:
    rng = random.Random(0)
    pairs = rng.sample([(a, b) for a in range(12, 40) for b in range(3, 10)], VOTE_QUESTIONS)
    questions = [{"query": f"What is {a} times {b}?", "reference": a * b} for a, b in pairs]
    pool = READER + '[tools.vote]\nbuiltin = "best_of"\nsamples = 5\n'
    log = collect(work, pool, questions, "--max-output-tokens", 24)
    print(f"right, of {len(log)}: {accuracies(log)}; tokens out: {by_pair(log, lambda at: at['output_tokens'])}")


def pictures(_data: Path, work: Path) -> None:
    from drawing import draw

    pool = READER + f'[models.eyes]\nbase_url = "{os.environ["VISION_URL"]}"\nvision = true\n'
    pool += "input_price = 1\noutput_price = 1\nparams = { max_tokens = 40, temperature = 0 }\n"
    pool += '[tools.ocr]\nbuiltin = "ocr"\nmodels = ["reader"]\n'
    for task in ("chart", "count"):
        pool += f'[tools.{task}]\nbuiltin = "look"\nmodel = "eyes"\ntask = "{task}"\nmodels = ["reader"]\n'
    log = collect(work, pool, [draw(number, work) for number in range(PICTURES)], "--max-output-tokens", 24)
    for task in sorted({row["task"] for row in log}):
        print(f"{task}: {accuracies([row for row in log if row['task'] == task])}")

    halves = [write(work / f"half-{half}.jsonl", log[half::2]) for half in (0, 1)]
    routed = []
    for train, test in (halves, halves[::-1]):
        profile = work / "pictures.profile"
        router("profile", "--pool", work / "pool.toml", "--outcomes", train, "--encoder", "static", "--out", profile)
        routed.append(router("eval", "--profile", profile, "--outcomes", test, "--mode", "fast")["points"][0])
    print(f"routed at alpha 0: {fmean(point['accuracy'] for point in routed):.3f}; single pairs: {accuracies(log)}")


def main() -> None:
    for step in (search, reading, voting, pictures):
        if step.__name__ in sys.argv[2:] or not sys.argv[2:]:
            with tempfile.TemporaryDirectory() as work:
                # The indexes of generated folders are of no use afterwards.
                os.environ["XDG_CACHE_HOME"] = work
                step(Path(sys.argv[1]) / "documents", Path(work))


if __name__ == "__main__":
    main()
