"""Good episodes to imitate: recording them, and reading them back."""

import json
import os
from pathlib import Path

from tqdm import tqdm

from .patience import Patience
from .router import Episode, Player, Router

# A judge gives shares, and an answer that it scores this high is taken to be right.
GOOD_OUTCOME = 0.9


def read_lines(file: Path) -> list[str]:
    """Those that are not blank, each of which must be a JSON object."""
    lines = []
    for number, line in enumerate(file.read_text(encoding="utf-8-sig").split("\n"), 1):
        if not line.strip():
            continue
        try:
            is_object = isinstance(json.loads(line), dict)
        except ValueError as error:
            raise ValueError(f"{file}: line {number} is not JSON: {error}") from error
        if not is_object:
            raise ValueError(f"{file}: line {number} is not a JSON object")
        lines.append(line.strip())
    return lines


def record(router: Router, tasks: list[str], teacher: Player, name: str, file: Path) -> None:
    """Plays each task that the file lacks. Bad episodes are kept too, so that none is paid for twice."""
    file.touch()
    # A kill may have left half a line.
    os.truncate(file, file.read_bytes().rfind(b"\n") + 1)
    done = {json.loads(line).get("task") for line in read_lines(file)}
    # One episode alone cannot be put to a vote.
    wanted = [task for task in tasks if json.loads(task).get("grader") != "consensus"]
    patience = Patience()
    with file.open("a", encoding="utf-8") as out:
        for task in tqdm(wanted, desc=f"episodes of {name}"):
            if task in done:
                patience.failed_tasks = 0
                continue
            for episode in patience.play(task, lambda task: router.play(task, 1, teacher)) or []:
                print(json.dumps({"task": task, "model_labelled_by": name, **vars(episode)}), file=out, flush=True)


def read_good(file: Path) -> list[Episode]:
    """A line with no rewards is taken to be good."""
    good = []
    for row in map(json.loads, read_lines(file)):
        if not (isinstance(row.get("prompt"), list) and isinstance(row.get("completion"), list)):
            raise ValueError(f"{file}: each episode needs a `prompt` and a `completion`, both lists of messages")
        if row.get("format", 0) == 0 and row.get("outcome", 1) >= GOOD_OUTCOME:
            good.append(Episode(row["prompt"], row["completion"]))
    if not good:
        raise ValueError(f"{file}: no episode is both well-formed and right")
    return good
