"""Writes the starter's queries to stdout. A model wrote the facts and the chat; the other references are computed."""

import csv
import json
import random
from collections.abc import Iterator
from pathlib import Path

Query = tuple[str, str]

CAPITALS = """France Paris, Germany Berlin, Italy Rome, Spain Madrid, Portugal Lisbon, Greece Athens, Egypt Cairo,
Kenya Nairobi, Peru Lima, Chile Santiago, Canada Ottawa, Australia Canberra, China Beijing, Thailand Bangkok,
Vietnam Hanoi, Russia Moscow, Poland Warsaw, Austria Vienna, Hungary Budapest, Norway Oslo, Sweden Stockholm,
Finland Helsinki, Denmark Copenhagen, Ireland Dublin, Belgium Brussels, Turkey Ankara, Iran Tehran, Iraq Baghdad,
Cuba Havana, Morocco Rabat, Nigeria Abuja, Ghana Accra, Senegal Dakar, Nepal Kathmandu, Pakistan Islamabad,
Romania Bucharest, Bulgaria Sofia, Serbia Belgrade, Croatia Zagreb, Estonia Tallinn, Latvia Riga, Ecuador Quito,
Uruguay Montevideo, Venezuela Caracas, Lebanon Beirut, Jordan Amman, Uganda Kampala, Zambia Lusaka"""
ELEMENTS = """H hydrogen, He helium, Li lithium, C carbon, N nitrogen, O oxygen, F fluorine, Ne neon, Na sodium,
Mg magnesium, Si silicon, P phosphorus, Cl chlorine, Ar argon, K potassium, Ca calcium, Ti titanium, Cr chromium,
Fe iron, Co cobalt, Ni nickel, Cu copper, Zn zinc, Ag silver, Sn tin, W tungsten, Pt platinum, Au gold, Hg mercury,
Pb lead, U uranium, Br bromine"""
OPPOSITES = """hot cold, up down, day night, left right, black white, rich poor, early late, open close, wet dry,
fast slow, full empty, strong weak, north south, east west, true false, buy sell, win lose, push pull, long short,
good bad, high low, first last, inside outside, before after, thick thin, wide narrow, deep shallow, always never,
more less, above below, male female, maximum minimum"""
WORDS = """lantern harbour pumpkin whistle granite blanket orchard thunder compass meadow biscuit dolphin kitchen
painting mountain notebook triangle elephant sandwich daughter""".split()  # noqa: SIM905

rng = random.Random(0)


def facts(listing: str, *wordings: str) -> Iterator[Query]:
    for subject, answer in (fact.split() for fact in listing.split(",")):
        yield rng.choice(wordings).format(subject), answer


def listed(file: str) -> Iterator[Query]:
    for row in csv.DictReader(Path(__file__).with_name(file).read_text().splitlines()):
        yield row["query"], row["reference"]


def products() -> Iterator[Query]:
    for _ in range(48):
        a, b = rng.randint(102, 999), rng.randint(12, 99)
        wording = rng.choice(["What is {} times {}?", "What is {} times {}?", "Multiply {} by {}.", "Compute {} * {}."])
        yield wording.format(a, b), str(a * b)


def sums() -> Iterator[Query]:
    for _ in range(14):
        a, b, c = rng.randint(10_000, 99_999), rng.randint(1_000, 9_999), rng.randint(12, 99)
        yield f"What is {a} plus {b}?", str(a + b)
        yield f"What is {a} minus {b}?", str(a - b)
        yield f"What is {b * c} divided by {c}?", str(b)


def spellings() -> Iterator[Query]:
    for word in WORDS:
        yield f'Reverse the word "{word}".', word[::-1]
        yield f'How many letters are in the word "{word}"?', str(len(word))


def yes_or_no() -> Iterator[Query]:
    for _ in range(4):
        a, b = rng.randint(101, 999), rng.randint(3, 9)
        multiple = a * b + rng.choice([0, 1])
        yield f"Is {a} an even number?", "no" if a % 2 else "yes"
        yield f"Is {multiple} divisible by {b}?", "no" if multiple % b else "yes"


def main() -> None:
    kinds = {
        "capitals": facts(CAPITALS, "What is the capital of {}?", "Which city is the capital of {}?"),
        "elements": facts(ELEMENTS, "Which chemical element has the symbol {}?"),
        "opposites": facts(OPPOSITES, "What is the opposite of {}?"),
        "products": products(),
        "sums": sums(),
        "spellings": spellings(),
        "knowledge": listed("knowledge.csv"),
        # With no judge to ask, a reply to chat counts as right if it has the word that a helpful one would.
        "chat": listed("chat.csv"),
        "yes-or-no": yes_or_no(),
    }
    for task, queries in kinds.items():
        for query, reference in queries:
            grader = "numeric" if reference.isdigit() and task != "knowledge" else "contains"
            print(json.dumps({"task": task, "query": query, "reference": reference, "grader": grader}))


if __name__ == "__main__":
    main()
