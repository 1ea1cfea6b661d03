"""Made-up towns and their mayors, with questions of one, two and three steps, and a script that plans each."""

import random
import re
import tomllib
from dataclasses import dataclass
from pathlib import Path

from atlas_trainer.router import Messages

SYLLABLES = ["var", "nok", "bel", "dri", "mos", "tal", "quen", "rup", "zan", "lio", "gar", "fen", "ko", "shi", "pra"]
TOWNS = 180
# Each split has towns and wordings of its own.
TOWNS_OF = {"warm": slice(0, 120), "practice": slice(120, 150), "test": slice(150, TOWNS)}
WORDINGS = tomllib.loads(Path(__file__).with_name("wordings.toml").read_text(encoding="utf-8"))
# Without it, so small a model explains how it would look, and never does. Every question has it, for every pair.
BRIEFLY = "Answer in one short sentence."
# Of the wordings that were tried on `warm` towns, those that the untrained reader gets right most often.
LOOKUPS = {"population": "What is the population of {}?", "bridges": "Fill in: {} has __ bridges."}
FIND_TOWN = "Who is {}?"
# Where a reply has its result, by a word of the step's note. The reader may quote its files, whose names are numbers.
RESULTS = {"town": r"mayor of (?:the town of )?([A-Z]\w+)", "bridges": r"(\d+) bridges"}


@dataclass
class Town:
    name: str
    mayor: str
    population: int
    bridges: int


@dataclass
class Step:
    # As the planner notes it to itself.
    note: str
    tool: str
    # In which {0} and {1} stand for the results of the steps before it.
    sub_query: str


@dataclass
class Question:
    text: str
    answer: int
    plan: list[Step]


def make_towns(folder: Path) -> list[Town]:
    rng = random.Random(0)
    names = rng.sample([(a + b + c).title() for a in SYLLABLES for b in SYLLABLES for c in ("", "a", "en")], 2 * TOWNS)
    towns = [Town(names.pop(), names.pop(), rng.randint(1000, 9999), rng.randint(11, 99)) for _ in range(TOWNS)]
    folder.mkdir(exist_ok=True)
    for number, town in enumerate(towns):
        facts = [
            f"The population of {town.name} is {town.population}.",
            f"{town.name} has {town.bridges} bridges.",
            f"{town.mayor} is the mayor of {town.name}.",
        ]
        for letter, fact in zip("abc", facts, strict=True):
            (folder / f"{number}{letter}.txt").write_text(fact)
    return towns


def make_questions(towns: list[Town], split: str, count: int) -> list[Question]:
    """All different, and of one, two and three steps in turn."""
    rng = random.Random(split)
    questions: dict[str, Question] = {}
    while len(questions) < count:
        question = make_question(rng, towns[TOWNS_OF[split]], WORDINGS[split], 1 + len(questions) % 3)
        questions[question.text] = question
    return list(questions.values())


def make_question(rng: random.Random, towns: list[Town], wordings: dict[str, list[str]], steps: int) -> Question:
    def say(kind: str, *parts: object) -> str:
        return rng.choice(wordings[kind]).format(*parts)

    first, second = rng.sample(towns, 2)
    fact, operation = rng.choice(list(LOOKUPS)), rng.choice(["plus", "times"])
    value, number = getattr(first, fact), rng.randint(12, 99)

    def look_up(town: Town) -> Step:
        return Step(f"{fact} of {town.name}", "documents", LOOKUPS[fact].format(town.name))

    def compute(operand: object) -> Step:
        return Step(operation, "calculator", f"What is {{0}} {operation} {operand}?")

    def result(a: int, b: int) -> int:
        return a + b if operation == "plus" else a * b

    if steps == 1:
        subject = say(fact, first.name)
        answer, plan = value, [look_up(first)]
    elif steps == 2 and rng.random() < 0.5:
        subject = say(fact, say("home", first.mayor))
        find_town = Step(f"town of {first.mayor}", "documents", FIND_TOWN.format(first.mayor))
        answer, plan = value, [find_town, Step(f"its {fact}", "documents", LOOKUPS[fact].format("{0}"))]
    elif steps == 2:
        subject = say(operation, say(fact, first.name), number)
        answer, plan = result(value, number), [look_up(first), compute(number)]
    else:
        subject = say(operation, say(fact, first.name), say(fact, second.name))
        answer, plan = result(value, getattr(second, fact)), [look_up(first), look_up(second), compute("{1}")]
    return Question(f"{say('frame', subject)} {BRIEFLY}", answer, plan)


def scripted_turn(question: Question, model: str, conversation: Messages) -> str:
    """Goes by what the pairs have replied, and not by the truth, so that a wrong reply makes a bad episode.

    Each thought lists what is left to do. So the question is understood once, and later turns need only the list.
    """
    replies = [turn["content"] for turn in conversation if turn["content"].startswith("<information>")]
    results = [result_in(reply, step) for reply, step in zip(replies, question.plan, strict=False)]
    left = question.plan[len(results) :]
    notes = [step.note for step in left]
    thought = f"<think>To do: {', '.join([*notes, 'answer'])}.</think>"
    if not left:
        return f"{thought}<answer>{results[-1]}</answer>"
    return f"{thought}<route>{model}@@{left[0].tool}: {left[0].sub_query.format(*results)}</route>"


def result_in(reply: str, step: Step) -> str:
    pattern = next((pattern for word, pattern in RESULTS.items() if word in step.note.split()), r"(\d[\d,]*\d)")
    found = re.search(pattern, reply)
    return found[1].replace(",", "") if found else "unknown"
