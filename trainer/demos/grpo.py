"""Shows that GRPO learns what only the reward tells, which pair suits a question: `python grpo.py WORK [FLAG...]`.

With SPLIT=practice in the environment, it measures on the questions that are for choosing settings.
"""

import json
import os
import random
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean

from atlas_trainer.router import Episode, Messages, Router
from common import SMALL, Json, local_model, mean_gain, router, serving, train, work_folder, write_lines
from specialists import SPECIALIST_IN, Question, make_questions, serving_specialists

SPLIT = os.environ.get("SPLIT", "test")
QUESTIONS = {"test": 30, "practice": 18, "train": 270}
# A multiple of 9, so that each subject goes to each pair equally often.
WARM_START = 72
# A multiple of 3, so that each pair has the same accuracy.
PROFILED = 30
# Room for the longest turn of the script.
TURN_TOKENS = 40
# With the default --kl, the planner can settle on one pair before it tells the subjects apart.
FLAGS = f"--epochs 1 --warm-batch 2 --steps 48 --batch 8 --rate 2e-4 --kl 0.1 --turn-tokens {TURN_TOKENS}"
PAIRS = list(SPECIALIST_IN.values())


def as_task(question: Question) -> Json:
    return {"query": question.text, "reference": question.answer}


def scripted(server: Router, question: Question, pair: str) -> Episode:
    """Passes the question on to this pair, and gives its reply as the answer.

    The thought names the pair right after the subject, where so small a model links the two most easily.
    """

    def turn(seen: Messages) -> str:
        last = seen[-1]["content"]
        if last == question.text:
            return f"<think>For {question.subject} {pair}</think><route>{pair}: {last}</route>"
        return f"<think>Done</think>{last.replace('information>', 'answer>')}"

    return server.play(json.dumps(as_task(question)), 1, lambda waiting: {0: turn(waiting[0])})[0]


def make_profile(work: Path, specialists: str, questions: list[Question]) -> None:
    """It has one cluster. With more, the accuracies that the planner is shown would give away the best pair."""
    pool, log = work / "pool.toml", work / "profiled.log"
    pool.write_text(specialists)
    queries = write_lines(work / "profiled.jsonl", map(as_task, questions))
    router("collect", "--pool", pool, "--queries", queries, "--out", log)
    shape = ["--encoder", "static", "--clusters", 1]
    router("profile", "--pool", pool, "--outcomes", log, *shape, "--out", work / "profile")


@contextmanager
def planning(work: Path, specialists: str, planner: object) -> Iterator[str]:
    (work / "pool.toml").write_text(f'planner = "chief"\n{local_model("chief", planner)}{specialists}')
    with serving(work, "--pool", work / "pool.toml", "--profile", work / "profile") as address:
        yield address


def write_warm_start(work: Path, server: Router, questions: list[Question]) -> None:
    """The episodes have no rewards, or the trainer would keep the right ones alone and learn the pairs from those."""
    episodes = []
    for subject in SPECIALIST_IN:
        on_subject = [question for question in questions if question.subject == subject]
        drawn = PAIRS * (len(on_subject) // len(PAIRS))
        random.Random(subject).shuffle(drawn)
        episodes += [scripted(server, question, pair) for question, pair in zip(on_subject, drawn, strict=True)]
    rows = ({"model_labelled_by": "a script", "prompt": one.prompt, "completion": one.completion} for one in episodes)
    write_lines(work / "episodes.jsonl", rows)


def rewards_of(work: Path, specialists: str, name: str, tested: list[Question]) -> list[float]:
    """The router serves the trained model, greedily, and rewards its episodes as it does in training."""
    file = work / f"{SPLIT}-{name}.jsonl"
    if not file.exists():
        with planning(work, specialists, work / "trained" / name) as address:
            server = Router(address, max_output_tokens=TURN_TOKENS)
            tasks = [json.dumps(as_task(question)) for question in tested]
            groups = [server.play(task, 1, lambda waiting: {0: server.ask("chief", waiting[0])}) for task in tasks]
        write_lines(file, (vars(episode) for [episode] in groups))
    episodes = [Episode(**json.loads(line)) for line in file.read_text().splitlines()]
    right, well_formed = fmean(one.outcome for one in episodes), fmean(one.format == 0 for one in episodes)
    print(f"{name}: {right:.0%} right, {well_formed:.0%} well-formed")
    return [one.reward for one in episodes]


def main() -> None:
    work, questions = work_folder(), make_questions(QUESTIONS)
    training, tested = questions["train"], questions[SPLIT]
    write_lines(work / "train.jsonl", map(as_task, training[WARM_START:]))
    with serving_specialists(training + tested) as specialists:
        if not (work / "profile").exists():
            make_profile(work, specialists, training[:PROFILED])
        with planning(work, specialists, SMALL) as address:
            server = Router(address)
            best = fmean(scripted(server, question, SPECIALIST_IN[question.subject]).reward for question in tested)
            constant = max(fmean(scripted(server, question, pair).reward for question in tested) for pair in PAIRS)
            write_warm_start(work, server, training[:WARM_START])
            train(work, address, *FLAGS.split())
        before, after = (rewards_of(work, specialists, name, tested) for name in ("warm", "model"))

    warm, (gain, margin) = fmean(before), mean_gain(before, after)
    print(f"reward: {warm:.3f} after the warm start, and GRPO adds {gain:.3f} ± {margin:.3f}")
    print(f"the best constant choice of a pair earns {constant:.3f}, and the best possible is {best:.3f}")
    print(f"GRPO goes {gain / (best - warm):.0%} of the way")
    times = os.times()
    print(f"CPU time: {(times.user + times.system + times.children_user + times.children_system) / 60:.1f} minutes")


if __name__ == "__main__":
    main()
