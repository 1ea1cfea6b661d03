"""Draws receipts, bar charts and things to count, each with a question and its answer."""

import random
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont
from quality import Json

SIDE = 512
FONT = ImageFont.load_default(32)
GOODS = ["Bread", "Milk", "Tea", "Rice", "Soap", "Eggs", "Jam", "Salt"]


def receipt(canvas: ImageDraw.ImageDraw, rng: random.Random) -> Json:
    cents = {name: rng.randrange(100, 2000) for name in rng.sample(GOODS, 5)}
    asked = rng.choice(list(cents))
    for line, (name, price) in enumerate([*cents.items(), ("TOTAL", sum(cents.values()))]):
        canvas.text((60, 60 + 64 * line), name, "black", FONT)
        canvas.text((340, 60 + 64 * line), f"{price / 100:.2f}", "black", FONT)
    return {"query": f"On this receipt, what is the price of {asked}?", "reference": f"{cents[asked] / 100:.2f}"}


def chart(canvas: ImageDraw.ImageDraw, rng: random.Random) -> Json:
    heights = dict(zip(rng.sample(GOODS, 4), rng.sample(range(80, 420, 60), 4), strict=True))
    for place, (name, height) in enumerate(heights.items()):
        canvas.rectangle((30 + 120 * place, 440 - height, 120 + 120 * place, 440), "steelblue")
        canvas.text((30 + 120 * place, 450), name, "black", FONT)
    tallest = max(heights, key=lambda name: heights[name])
    return {"query": "In this chart, which product has the tallest bar?", "reference": tallest, "grader": "exact"}


def circles(canvas: ImageDraw.ImageDraw, rng: random.Random) -> Json:
    count = rng.randint(1, 6)
    for cell in rng.sample(range(9), count):
        canvas.circle((96 + 160 * (cell % 3), 96 + 160 * (cell // 3)), 50, "crimson")
    return {"query": "How many circles are there?", "reference": count}


def draw(number: int, folder: Path) -> Json:
    """A line of a query file, whose picture is saved in `folder`."""
    kind = [receipt, chart, circles][number % 3]
    picture = Image.new("RGB", (SIDE, SIDE), "white")
    query = kind(ImageDraw.Draw(picture), random.Random(number))
    picture.save(folder / f"{number}.png")
    return query | {"task": kind.__name__, "image": f"{number}.png"}
