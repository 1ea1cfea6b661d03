"""Trains SmolLM2-135M to plan, and prints the figures of docs/measurements.md: `python planner.py WORK [FLAG...]`."""

import json
from pathlib import Path
from statistics import fmean

from atlas_trainer.examples import read_good, record
from atlas_trainer.router import Messages, Router
from common import PLAIN_GRPO, SMALL, Json, local_model, mean_gain, router, serving, train, work_folder, write_lines
from towns import Question, make_questions, make_towns, scripted_turn

PROFILED = 24
WARM_START = 300
TESTED = 60
GRPO_STEPS = 12
OUTPUT_TOKENS = 60
TOOLS = """
[tools.documents]
builtin = "documents"
path = "facts"
models = ["small"]

[tools.calculator]
builtin = "calculator"
models = ["small"]
"""


def as_task(question: Question) -> Json:
    return {"query": question.text, "reference": question.answer, "task": f"{len(question.plan)} steps"}


def pool(work: Path, planner: object | None) -> Path:
    chief = f'planner = "chief"\n{local_model("chief", planner)}' if planner else ""
    (work / "pool.toml").write_text(chief + local_model("small", SMALL) + TOOLS)
    return work / "pool.toml"


def prepare(work: Path, training: list[Question], tested: list[Question]) -> None:
    """Runs each single pair on the test, and makes a profile with a small policy from other questions."""
    for name, questions in (("profiled", training[:PROFILED]), ("test", tested)):
        queries = write_lines(work / f"{name}.jsonl", map(as_task, questions))
        files = ["--queries", queries, "--out", work / f"{name}.log"]
        router("collect", "--pool", pool(work, None), *files, "--max-output-tokens", OUTPUT_TOKENS)
    log, profile = ["--outcomes", work / "profiled.log"], work / "profile"
    router("profile", "--pool", work / "pool.toml", *log, "--encoder", "static", "--out", profile)
    router("train", "--profile", profile, *log, "--out", profile)


def try_out(server: Router, question: Question, cost_scale: float) -> Json:
    """Through `Route`. A pair that answers in the planner's place earns it nothing."""
    routed = server.route(query=question.text, mode="MODE_PLANNER", max_output_tokens=OUTPUT_TOKENS)
    is_composed = routed.pair.model == "chief"
    is_well_formed = is_composed and not any(step.note and step.error for step in routed.steps)
    is_right = is_composed and routed.answer == str(question.answer)
    pairs_usd = sum(step.cost_usd for step in routed.steps if step.pair.model != "chief")
    reward = (is_well_formed - 1) + is_right - routed.alpha * pairs_usd / cost_scale
    thoughts = [step.note for step in routed.steps if step.note]
    return {
        "steps": len(question.plan),
        "right": is_right,
        "well_formed": is_well_formed,
        "reward": reward,
        "cost_usd": routed.cost_usd,
        "query": question.text,
        "thoughts": thoughts,
    }


def rewards_on_test(work: Path, name: str, tested: list[Question]) -> list[float]:
    file = work / f"test-{name}.jsonl"
    if not file.exists():
        cost_scale = router("inspect", "--profile", work / "profile")["cost_scale"]
        with serving(work, "--pool", pool(work, work / "trained" / name), "--profile", work / "profile") as address:
            server = Router(address)
            write_lines(file, [try_out(server, question, cost_scale) for question in tested])
    trials = [json.loads(line) for line in file.read_text().splitlines()]
    means = {key: round(fmean(one[key] for one in trials), 6) for key in ("right", "well_formed", "reward", "cost_usd")}
    by_steps = {steps: round(fmean(one["right"] for one in trials if one["steps"] == steps), 3) for steps in (1, 2, 3)}
    print(f"{name}: {means}; right, by steps: {by_steps}")
    return [one["reward"] for one in trials]


def main() -> None:
    work = work_folder()
    towns = make_towns(work / "facts")
    imitated = make_questions(towns, "warm", WARM_START)
    practised = make_questions(towns, "practice", GRPO_STEPS)
    tested = make_questions(towns, "test", TESTED)
    if not (work / "profile").exists():
        prepare(work, imitated, tested)

    by_text = {question.text: question for question in imitated}

    def script(waiting: dict[int, Messages]) -> dict[int, str]:
        return {number: scripted_turn(by_text[seen[1]["content"]], "small", seen) for number, seen in waiting.items()}

    write_lines(work / "train.jsonl", map(as_task, practised))
    with serving(work, "--pool", pool(work, SMALL), "--profile", work / "profile") as address:
        tasks = [json.dumps(as_task(question)) for question in imitated]
        record(Router(address, max_output_tokens=OUTPUT_TOKENS), tasks, script, "a script", work / "episodes.jsonl")
        print(f"{len(read_good(work / 'episodes.jsonl'))} of the script's {len(tasks)} episodes are good")
        limits = ["--max-output-tokens", OUTPUT_TOKENS, "--turn-tokens", OUTPUT_TOKENS]
        train(work, address, "--epochs", 1, "--warm-batch", 2, "--steps", GRPO_STEPS, *PLAIN_GRPO, *limits)

    before, after = (rewards_on_test(work, name, tested) for name in ("warm", "model"))
    gain, margin = mean_gain(before, after)
    print(f"reward: {fmean(before):.3f} after the warm start, and GRPO adds {gain:.3f} ± {margin:.3f}")
    others = router("eval", "--profile", work / "profile", "--outcomes", work / "test.log", "--mode", "policy")
    print(f"the small policy at its best alpha: {max(point['accuracy'] for point in others['points']):.3f}")
    for pair in others["baselines"]["pairs"]:
        print(f"{pair['name']}: {pair['accuracy']:.3f} right, for ${pair['cost']:.6f}")


if __name__ == "__main__":
    main()
