"""What the demonstrations share: serve a pool, train against it, and measure with the router's own binary."""

import json
import os
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

Json = dict[str, Any]

BINARY = os.environ.get("BINARY", Path(__file__).resolve().parents[2] / "target/release/atlas-router")
SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# The figures of planner.py and time_zones.py were measured with these.
PLAIN_GRPO = ["--ramp", 0, "--momentum", 0.9, "--least-spread", 1]
# Of a normal distribution, for an interval of 95%.
STANDARD_ERRORS = 1.96


def work_folder() -> Path:
    """Each step leaves its result there, and is skipped by a later run that finds it."""
    work = Path(sys.argv[1]).resolve()
    work.mkdir(parents=True, exist_ok=True)
    return work


def local_model(name: str, source: object) -> str:
    """At nominal prices."""
    return f"[models.{name}]\nlocal = {json.dumps(str(source))}\ninput_price = 0.1\noutput_price = 0.1\n"


def write_lines(file: Path, rows: Iterable[Json]) -> Path:
    file.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return file


def mean_gain(before: list[float], after: list[float]) -> tuple[float, float]:
    """Over the same questions, with the margin of its 95% interval."""
    gains = [new - old for old, new in zip(before, after, strict=True)]
    return fmean(gains), STANDARD_ERRORS * stdev(gains) / len(gains) ** 0.5


def router(*words: object) -> Json:
    return dict(json.loads(subprocess.check_output([BINARY, *map(str, words), "--json"])))


@contextmanager
def serving(work: Path, *flags: object) -> Iterator[str]:
    """Gives the server's address."""
    serve = [BINARY, "serve", "--listen", "127.0.0.1:0", "--state", f"sqlite://{work}/state.db", *map(str, flags)]
    with subprocess.Popen(serve, stdout=subprocess.PIPE, text=True, env=os.environ | {"RUST_LOG": "warn"}) as process:
        try:
            yield next(iter(process.stdout or [])).split()[-1]
        finally:
            process.terminate()


def train(work: Path, address: str, *flags: object) -> None:
    """From WORK/train.jsonl and WORK/episodes.jsonl. Flags after WORK on the command line go to the trainer."""
    if (work / "trained/model").exists():
        return
    files = ["--tasks", work / "train.jsonl", "--episodes", work / "episodes.jsonl", "--out", work / "trained"]
    words = ["--model", SMALL, "--server", address, *files, *flags, *sys.argv[2:]]
    subprocess.check_call([sys.executable, "-m", "atlas_trainer", *map(str, words)])
