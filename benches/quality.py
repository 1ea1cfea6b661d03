"""Reproduces the routing figures of docs/measurements.md: `python3 benches/quality.py DATA`, after a release build.

Finished steps are kept in target/quality, so a run that was stopped goes on where it was.
"""

import hashlib
import json
import os
import random
import re
import subprocess
import sys
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import combinations
from pathlib import Path
from statistics import fmean
from typing import Any

Json = dict[str, Any]
Point = tuple[float, float]

ROOT = Path(__file__).resolve().parent.parent
BINARY = os.environ.get("BINARY", ROOT / "target/release/atlas-router")
WORK = ROOT / "target/quality"
SEEDS = range(3)
HALVINGS = 200
RULES = "".join(f"- Rule {number}: keep changes small, and run the tests.\n" for number in range(20))
MACHINE = "<machine_state>\n  <shell>bash</shell>\n</machine_state>"


def turn(role: str, *parts: str) -> Json:
    return {"role": role, "content": [{"type": "text", "text": part} for part in parts]}


WRAPPINGS: dict[str, Callable[[str], list[Json]]] = {
    "notes in a part before it": lambda query: [turn("user", f"<team-notes>\n{RULES}</team-notes>", query)],
    "notes in a turn of their own": lambda query: [
        turn("user", f"# Rules\n\n<RULES>\n{RULES}</RULES>", MACHINE),
        turn("user", query),
    ],
    "the instructions again after it": lambda query: [turn("system", RULES), turn("user", f"{query}\n\n{RULES}")],
}


def router(*words: object) -> Json:
    # Jobs run side by side, each on one core.
    environment = os.environ | {"RAYON_NUM_THREADS": "1", "RUST_LOG": "error"}
    return dict(json.loads(subprocess.check_output([BINARY, *map(str, words), "--json"], env=environment)))


@cache
def binary_digest() -> bytes:
    return hashlib.sha256(Path(BINARY).read_bytes()).digest()


def result_file(words: tuple[object, ...]) -> Path:
    """Its name follows from the binary, the command, and what each file that the command reads or writes holds now."""
    digest = hashlib.sha256(binary_digest() + repr(words).encode())
    for word in words:
        if isinstance(word, Path) and word.is_file():
            digest.update(hashlib.sha256(word.read_bytes()).digest())
    return WORK / f"result-{digest.hexdigest()}.json"


def once(*words: object) -> Json:
    """As `router`, but a command that has already been run on these files is not run again."""
    if not result_file(words).exists():
        result = router(*words)
        draft = result_file(words).with_suffix(".draft")
        draft.write_text(json.dumps(result))
        draft.rename(draft.with_suffix(".json"))
    return dict(json.loads(result_file(words).read_text()))


def in_parallel(job: Callable[[Any], Any], inputs: Iterable[Any]) -> list[Any]:
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        return list(threads.map(job, inputs))


def points_of(entries: list[Json]) -> list[Point]:
    return [(entry["cost"], entry["accuracy"]) for entry in entries]


def score(points: list[Point], pairs: list[Point]) -> float:
    """As `eval` scores, for curves that are pooled from several profiles or set against another pool's pairs."""
    cheapest, best = min(pairs), max(pairs, key=lambda pair: pair[1])
    points = sorted([*points, cheapest])

    def accuracy(budget: float) -> float:
        spans = [(a, b) for a, b in combinations(points, 2) if a[0] <= budget < b[0]]
        mixes = [a[1] + (b[1] - a[1]) * (budget - a[0]) / (b[0] - a[0]) for a, b in spans]
        return max(mixes + [reached for cost, reached in points if cost <= budget])

    return 100 * fmean(accuracy(cheapest[0] * (best[0] / cheapest[0]) ** (step / 19)) for step in range(20))


def show(name: str, results: list[Json]) -> None:
    scores = [result["score"] for result in results]
    parity = fmean(result["cost_at_parity"] or float("inf") for result in results)
    pooled = fmean(result["calibration_error"] for result in results)
    each = fmean(point["calibration_error"] for result in results for point in result["points"])
    print(
        f"{name}: score {fmean(scores):.2f} ({min(scores):.2f} to {max(scores):.2f}), cost at parity {parity:.3f}, "
        f"calibration error {pooled:.3f} over all alphas and {each:.3f} at one"
    )


def with_confidence(result: Json) -> float:
    """How many of its queries' answers have one."""
    return float(result["queries"] * result["with_confidence"])


def pooled_calibration_error(results: list[Json]) -> float:
    """Of all the results' answers together."""
    gaps = [
        sum(with_confidence(result) * bin["share"] * (bin["confidence"] - bin["accuracy"]) for result, bin in same_bins)
        for same_bins in zip(*([(result, bin) for bin in result["calibration"]] for result in results), strict=True)
    ]
    return float(sum(map(abs, gaps)) / sum(map(with_confidence, results)))


class Table:
    """A pool with its training and test logs."""

    def __init__(self, folder: Path, work: Path) -> None:
        self.name, self.work, self.pool = folder.name, work, folder / "pool.toml"
        self.train, self.test = folder / "train.jsonl", folder / "test.jsonl"
        self.pairs: list[Point] = []

    def run_examples(self) -> None:
        self.file("pool.toml").write_text(self.pool.read_text() + "\n[checks]\nexamples = true\n")
        self.pool = self.file("pool.toml")

    def file(self, name: str) -> Path:
        return self.work / f"{self.name}-{name}"

    def subset(self, name: str, rows: Iterable[Json]) -> Path:
        self.file(name).write_text("".join(json.dumps(row) + "\n" for row in rows))
        return self.file(name)

    def fit(self, name: str, log: Path, seed: int, *flags: object, pool: Path | None = None) -> Path:
        out = self.file(f"{name}-{seed}")
        once("profile", "--pool", pool or self.pool, "--outcomes", log, "--out", out, "--seed", seed, *flags)
        return out

    def trained(self, profile: Path, log: Path, seed: int, *flags: object) -> Path:
        out = profile.with_name(f"{profile.name}-trained{len(flags)}")
        once("train", "--profile", profile, "--outcomes", log, "--out", out, "--seed", seed, *flags)
        return out

    def evaluate(self, profile: Path, mode: str, log: Path | None = None) -> Json:
        return once("eval", "--profile", profile, "--outcomes", log or self.test, "--mode", mode)

    def headline(self) -> None:
        def job(seed: int) -> Json:
            profile = self.trained(self.fit("all", self.train, seed), self.train, seed)
            return once("eval", "--profile", profile, "--outcomes", self.test, "--report", self.file(f"{seed}.html"))

        results = in_parallel(job, SEEDS)
        self.pairs = points_of(results[0]["baselines"]["pairs"])
        assert abs(score(points_of(results[0]["points"]), self.pairs) - results[0]["score"]) < 1e-6
        for modes in zip(*(result["modes"] for result in results), strict=True):
            show(f"{self.name}, {modes[0]['mode']}", list(modes))
        print(f"{self.name}, false alarms: {fmean(result['novel'] for result in results):.3f}")
        for baseline in ("best_mix", "oracle"):
            print(f"{self.name}, {baseline}: {results[0]['baselines'][baseline]}")

    def unseen_tasks(self) -> None:
        def job(seed_and_task: tuple[int, str]) -> Json:
            seed, task = seed_and_task
            train = self.subset(f"no-{task}-{seed}.jsonl", (row for row in read(self.train) if row["task"] != task))
            test = self.subset(f"{task}-{seed}.jsonl", (row for row in read(self.test) if row["task"] == task))
            profile = self.trained(self.fit(f"no-{task}", train, seed, "--encoder", "static"), train, seed)
            return self.evaluate(profile, "auto", test)

        def pooled(results: list[Json], value: Callable[[Json], float]) -> float:
            return fmean(map(value, results), [result["queries"] for result in results])

        def curve(results: list[Json]) -> list[Point]:
            at_each_alpha = zip(*([point | result for point in result["points"]] for result in results), strict=True)
            return [
                (pooled(at, lambda p: p["cost"]), pooled(at, lambda p: p["accuracy"]))
                for at in map(list, at_each_alpha)
            ]

        tasks = sorted({row["task"] for row in read(self.test)})
        results = in_parallel(job, [(seed, task) for seed in SEEDS for task in tasks])
        by_seed = [results[seed * len(tasks) :][: len(tasks)] for seed in SEEDS]
        scores = [score(curve(of_seed), self.pairs) for of_seed in by_seed]
        caught = {task: round(fmean(r["novel"] for r in results[at :: len(tasks)]), 3) for at, task in enumerate(tasks)}
        print(f"{self.name}, unseen tasks: score {fmean(scores):.2f} ({min(scores):.2f} to {max(scores):.2f})")
        together = fmean(map(pooled_calibration_error, by_seed))
        each = fmean([result["calibration_error"] for result in results], list(map(with_confidence, results)))
        given = pooled(results, lambda result: result["with_confidence"])
        print(f"{self.name}, unseen tasks: {given:.3f} of the answers have a confidence")
        print(f"{self.name}, unseen tasks: calibration error {together:.3f} over all tasks and {each:.3f} in one")
        print(f"{self.name}, caught by the gate: {pooled(results, lambda result: result['novel']):.3f} {caught}")

    def wrapped(self) -> None:
        """Each test query in the forms that agents give it. The outcomes and their bills stay as they are."""
        profile = self.file("all-0-trained0")
        print(f"{self.name}, bare: score {self.evaluate(profile, 'auto')['score']:.2f}")
        for name, wrap in WRAPPINGS.items():
            rows = ({"messages": wrap(row["query"]), "outcomes": row["outcomes"]} for row in read(self.test))
            result = self.evaluate(profile, "auto", self.subset("wrapped.jsonl", rows))
            print(f"{self.name}, {name}: score {result['score']:.2f}")

    def ablations(self) -> None:
        def reference(seed: int) -> Json:
            return self.evaluate(self.trained(self.file(f"all-{seed}"), self.train, seed, "--updates", 0), "policy")

        def blind(seed: int) -> Json:
            profile = self.trained(self.fit("blind", train, seed, "--encoder", "static"), train, seed)
            return self.evaluate(profile, "policy", test)

        train, test = (self.subset(f"blind-{log.name}", map(unanswered, read(log))) for log in (self.train, self.test))
        show(f"{self.name}, the reference policy", in_parallel(reference, SEEDS))
        show(f"{self.name}, without answers to weigh", in_parallel(blind, SEEDS))

    def growing_pool(self, model: str) -> None:
        def job(seed: int) -> list[float]:
            old = self.fit("smaller", self.train, seed, "--encoder", "static", "--skip-unknown", pool=smaller)
            old = self.trained(old, self.train, seed)
            grown = self.fit("grown", self.train, seed, "--from", old)
            curves = [points_of(self.evaluate(profile, "policy")["points"]) for profile in (old, grown)]
            return [figure for curve in curves for figure in (score(curve, self.pairs), max(at[1] for at in curve))]

        smaller = self.file("smaller.toml")
        smaller.write_text(re.sub(rf'\[models\."{model}"\][^[]*', "", self.pool.read_text()))
        figures = [round(fmean(column), 3) for column in zip(*in_parallel(job, SEEDS), strict=True)]
        print(f"{self.name}, score and top accuracy without {model}: {figures[:2]}; with it, untrained: {figures[2:]}")

    def tune_coverage(self) -> None:
        """Tunes on half of the test log. A tenant whose alpha is pinned to the result gives the other half's cost."""

        def job(seed: int) -> bool:
            rng, rows = random.Random(seed), read(self.test)
            rng.shuffle(rows)
            tune = ["tune", "--profile", profile, "--outcomes"]
            budget = 1000 * max(self.pairs)[0] * rng.choice([0.05, 0.1, 0.25, 0.5])
            tuned = router(*tune, self.subset(f"half-{seed}", rows[::2]), "--budget", budget)
            router("tenant", "set", seed, "--min-alpha", tuned["alpha"], "--max-alpha", tuned["alpha"], *server)
            other = router(*tune, self.subset(f"half-{seed}", rows[1::2]), "--accuracy", 0, "--tenant", seed, *server)
            return bool(tuned["cost_interval"][0] <= other["cost"] <= tuned["cost_interval"][1])

        profile, state = self.file("all-0-trained0"), f"sqlite://{self.file('state.db')}"
        serve = [BINARY, "serve", "--profile", profile, "--listen", "127.0.0.1:0", "--state", state]
        with subprocess.Popen(serve, stdout=subprocess.PIPE, text=True) as process:
            try:
                server = ["--server", next(iter(process.stdout or [])).split()[-1]]
                print(f"{self.name}, tune's interval covers: {fmean(in_parallel(job, range(HALVINGS))):.3f}")
            finally:
                process.terminate()


def languages(folder: Path) -> None:
    """With default settings, at alpha 0."""

    def accuracy(train: Path) -> float:
        profile, test = WORK / f"{train.stem}.profile", train.with_name(train.name.replace("train", "test"))
        made = once("profile", "--pool", folder / "pool.toml", "--outcomes", train, "--out", profile)
        reached = once("eval", "--profile", profile, "--outcomes", test, "--mode", "auto")["points"][0]["accuracy"]
        print(f"{train.stem}: {reached:.3f}, with {len(made['clusters'])} clusters and {made['encoder']}")
        return float(reached)

    print(f"languages: {fmean(in_parallel(accuracy, sorted(folder.glob('*-train.jsonl')))):.3f}")


def read(log: Path) -> list[Json]:
    with log.open() as lines:
        return [json.loads(line) for line in lines]


def unanswered(row: Json) -> Json:
    return row | {"outcomes": [{key: at[key] for key in at.keys() - {"answer"}} for at in row["outcomes"]]}


def main() -> None:
    WORK.mkdir(parents=True, exist_ok=True)
    names = ("tools", "models", "replies", "code", "chat")
    tools, models, replies, code, chat = (Table(Path(sys.argv[1]) / name, WORK) for name in names)
    code.run_examples()
    languages(Path(sys.argv[1]) / "languages")
    for table in (replies, code, chat, models, tools):
        table.headline()
    page = tools.file("0.html").read_text()
    (ROOT / "docs/cost-and-accuracy.svg").write_text(page[page.index("<svg") : page.index("</svg>")] + "</svg>\n")
    tools.wrapped()
    models.unseen_tasks()
    tools.unseen_tasks()
    tools.tune_coverage()
    tools.growing_pool("gpt-4")
    models.ablations()
    tools.ablations()


if __name__ == "__main__":
    main()
