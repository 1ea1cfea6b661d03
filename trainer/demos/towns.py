"""Made-up towns and their mayors, with questions of one, two and three steps, and a script that plans each."""

import random
import re
from dataclasses import dataclass
from pathlib import Path

from atlas_trainer.router import Messages

SYLLABLES = ["var", "nok", "bel", "dri", "mos", "tal", "quen", "rup", "zan", "lio", "gar", "fen", "ko", "shi", "pra"]
TOWNS = 120
# The others are for the test alone.
TRAINING_TOWNS = 90
# Of each list of wordings, the last two are for the test alone.
TEST_WORDINGS = 2
# Without it, so small a model explains how it would look, and never does. Every question has it, for every pair.
BRIEFLY = "Answer in one short sentence."

FACTS = {
    "population": ["the population of {}", "the number of people in {}", "the number of residents of {}"],
    "bridges": ["the number of bridges in {}", "the count of bridges in {}", "the bridge count of {}"],
}
LOOKUPS = {"population": "What is the population of {}?", "bridges": "How many bridges does {} have?"}
FRAMES = [
    "What is {}?",
    "Tell me {}.",
    "Find {}.",
    "I need {}.",
    "Can you give me {}?",
    "Please work out {}.",
    "Do you know {}?",
    "I would like to know {}.",
    "Could you determine {} for me?",
]
OPERATIONS = {
    "plus": [
        "{} plus {}",
        "the sum of {} and {}",
        "{} added to {}",
        "{} + {}",
        "the total of {} and {}",
        "{} increased by {}",
    ],
    "times": [
        "{} times {}",
        "the product of {} and {}",
        "{} * {}",
        "{} x {}",
        "{} multiplied by {}",
        "{} multiplied with {}",
    ],
}
HOMES = [
    "the town whose mayor is {}",
    "the town that {} is mayor of",
    "the town with the mayor {}",
    "the town led by mayor {}",
    "the town where {} is the mayor",
]


@dataclass
class Town:
    name: str
    mayor: str
    population: int
    bridges: int


@dataclass
class Question:
    text: str
    answer: int
    # Each a tool and a sub-query, in which {0} and {1} stand for the results of the steps before it.
    plan: list[tuple[str, str]]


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


def make_question(rng: random.Random, towns: list[Town], steps: int, is_test: bool) -> Question:
    def wording(choices: list[str], *parts: object) -> str:
        return rng.choice(choices[-TEST_WORDINGS:] if is_test else choices[:-TEST_WORDINGS]).format(*parts)

    first, second = rng.sample(towns[TRAINING_TOWNS:] if is_test else towns[:TRAINING_TOWNS], 2)
    fact, operation = rng.choice(list(FACTS)), rng.choice(list(OPERATIONS))
    named = rng.choice(FACTS[fact])
    value, number = getattr(first, fact), rng.randint(12, 99)
    look_up = ("documents", LOOKUPS[fact].format(first.name))

    def result(a: int, b: int) -> int:
        return a + b if operation == "plus" else a * b

    if steps == 1:
        subject, answer, plan = named.format(first.name), value, [look_up]
    elif steps == 2 and rng.random() < 0.5:
        subject, answer = named.format(wording(HOMES, first.mayor)), value
        find_town = ("documents", f"{first.mayor} is the mayor of which town?")
        plan = [find_town, ("documents", LOOKUPS[fact].format("{0}"))]
    elif steps == 2:
        subject, answer = wording(OPERATIONS[operation], named.format(first.name), number), result(value, number)
        plan = [look_up, ("calculator", f"What is {{0}} {operation} {number}?")]
    else:
        subject = wording(OPERATIONS[operation], named.format(first.name), named.format(second.name))
        answer = result(value, getattr(second, fact))
        plan = [
            look_up,
            ("documents", LOOKUPS[fact].format(second.name)),
            ("calculator", f"What is {{0}} {operation} {{1}}?"),
        ]
    return Question(f"{wording(FRAMES, subject)} {BRIEFLY}", answer, plan)


def scripted_turn(question: Question, model: str, conversation: Messages) -> str:
    """Goes by what the pairs have replied, and not by the truth, so that a wrong reply makes a bad episode."""
    replies = [turn["content"] for turn in conversation if turn["content"].startswith("<information>")]
    results = [result_in(reply, sub_query) for reply, (_, sub_query) in zip(replies, question.plan, strict=False)]
    if len(results) == len(question.plan):
        return f"<think>It is {results[-1]}.</think><answer>{results[-1]}</answer>"
    tool, sub_query = question.plan[len(results)]
    thought, sub_query = (
        ("Look it up.", f"{sub_query} {BRIEFLY}") if tool == "documents" else ("Compute it.", sub_query)
    )
    return f"<think>{thought}</think><route>{model}@@{tool}: {sub_query.format(*results)}</route>"


def result_in(reply: str, sub_query: str) -> str:
    pattern = r"mayor of (?:the town of )?([A-Z]\w+)" if "mayor" in sub_query else r"(\d[\d,]*\d)"
    found = re.search(pattern, reply)
    return found[1].replace(",", "") if found else "unknown"
