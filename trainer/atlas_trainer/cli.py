"""Warm-starts a model on good episodes, improves it by GRPO against a running router, and writes it to OUT/model."""

import argparse
import json
import os
import signal
import sys
from dataclasses import fields
from datetime import timedelta
from pathlib import Path

import grpc
import torch
from accelerate import PartialState
from transformers import AutoConfig

from .examples import read_good, read_lines, record
from .router import Messages, Router
from .stages import Settings, finish, grpo_trainer, warm_trainer

# The other processes wait while the first plays the teacher's episodes, which takes longer than torch would allow.
LONGEST_WAIT = timedelta(days=1)
# What a run has saved is of no use to one in which any of these differs.
FIXED_FLAGS = ("model", "pair", "teacher", "episodes")
# As in a shell, a process that a signal ends exits with this plus the signal's number.
SIGNALLED = 128
SETTINGS_HELP = {
    "epochs": "passes over the good episodes",
    "warm_rate": "the warm start's learning rate",
    "warm_batch": "episodes in a step of the warm start, for each process",
    "steps": "steps of GRPO, each with one group for each process",
    "group": "episodes of one task that are compared",
    "batch": "episodes of a group in one pass of the model. More are faster, and take more memory",
    "rate": "GRPO's learning rate",
    "ramp": "the share of GRPO's steps over which its rate rises. It then falls to 0",
    "momentum": "of GRPO's optimizer, Adam",
    "least_spread": "a group's advantages are divided by their standard deviation, or by this if it is more",
    "kl": "the weight of the penalty for straying from the warm start",
    "temperature": "of the episodes that GRPO samples",
    "turn_tokens": "the most that the model may write in one turn",
    "seed": "for the order of tasks, and for sampling",
}


def parse(words: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("atlas-trainer", description=__doc__)
    parser.add_argument("--model", required=True, help="the model to start from: a hub name or a folder")
    parser.add_argument("--tasks", required=True, type=Path, help="queries with what they are graded by, as JSON Lines")
    parser.add_argument("--out", required=True, type=Path, help="a folder. A run that was stopped goes on from it")
    parser.add_argument("--server", default="127.0.0.1:50051", help="the router. The admin key is in ATLAS_API_KEY")
    examples = parser.add_mutually_exclusive_group()
    examples.add_argument("--teacher", help="a model of the pool that plays each task once, for the warm start")
    examples.add_argument("--episodes", type=Path, help="recorded episodes, for the warm start")
    parser.add_argument("--pair", metavar="MODEL@@TOOL", help="learn to use this pair's tool, in place of planning")
    parser.add_argument("--tenant", help="the tenant that pays, and whose budget and limits apply")
    parser.add_argument("--alpha", type=float, help="the weight of cost in the reward [default: the tenant's]")
    parser.add_argument("--judge", help="the model of the pool that grades tasks without a reference")
    parser.add_argument("--allow-writes", action="store_true", help="run tools that may write, in every episode")
    parser.add_argument("--max-output-tokens", type=int, help="the most that each of the router's calls may write")
    parser.add_argument("--bf16", action="store_true", help="compute in bfloat16, where the hardware has it")
    for name, meaning in SETTINGS_HELP.items():
        kind, default = Settings.__annotations__[name], getattr(Settings, name)
        parser.add_argument(f"--{name.replace('_', '-')}", type=kind, default=default, help=f"{meaning} [{default}]")
    return parser.parse_args(words)


def connect(flags: argparse.Namespace) -> Router:
    settings = {name: vars(flags)[name] for name in ("tenant", "alpha", "judge", "allow_writes", "max_output_tokens")}
    if flags.pair:
        model, _, tool = flags.pair.partition("@@")
        settings["pair"] = {"model": model, "tool": tool}
    return Router(flags.server, **settings)


def check(tasks: list[str], router: Router, file: Path) -> None:
    """A task that cannot be played should be found now, and not hours into the run."""
    router.message("PlayRequest")
    for number, task in enumerate(tasks, 1):
        try:
            router.check(task)
        except grpc.RpcError as error:
            raise ValueError(f"{file}: task {number}: {error.details()}") from error


def check_same_run(flags: argparse.Namespace) -> None:
    file = flags.out / "run.json"
    fixed = {name: str(vars(flags)[name] or "unset") for name in FIXED_FLAGS}
    # A run that saved nothing may have failed for one of these very flags.
    has_saved = any(path != file and path.stat().st_size > 0 for path in flags.out.rglob("*") if path.is_file())
    if not (file.exists() and has_saved):
        file.write_text(json.dumps(fixed))
    begun = json.loads(file.read_text())
    for name in FIXED_FLAGS:
        if begun[name] != fixed[name]:
            raise ValueError(f"{flags.out} has a run whose --{name} is {begun[name]}: give another --out")


def train(flags: argparse.Namespace, router: Router) -> Path:
    settings = Settings(**{field.name: vars(flags)[field.name] for field in fields(Settings)})
    tasks = read_lines(flags.tasks)
    if not tasks:
        raise ValueError(f"{flags.tasks}: it has no tasks")
    processes = PartialState(cpu=not torch.cuda.is_available(), timeout=LONGEST_WAIT)
    flags.out.mkdir(parents=True, exist_ok=True)
    warm, final = Path(flags.out, "warm"), Path(flags.out, "model")
    if final.exists():
        raise ValueError(f"{final} is finished: give another --out, with that folder as --model to train it further")
    check(tasks, router, flags.tasks)
    if processes.is_main_process:
        check_same_run(flags)
    # A name that is wrong should be found before the teacher is paid.
    AutoConfig.from_pretrained(flags.model)

    def teacher(waiting: dict[int, Messages]) -> dict[int, str]:
        return {number: router.ask(flags.teacher, messages) for number, messages in waiting.items()}

    episodes = flags.out / "episodes.jsonl" if flags.teacher else flags.episodes
    if flags.teacher and processes.is_main_process and not warm.exists():
        record(router, tasks, teacher, flags.teacher, episodes)
    processes.wait_for_everyone()
    if episodes and not warm.exists():
        finish(warm_trainer(flags.model, read_good(episodes), warm, settings), warm)
    if episodes and settings.steps == 0:
        return warm
    if settings.steps < 1:
        raise ValueError("there is nothing to do: give --steps, --teacher or --episodes")
    finish(grpo_trainer(str(warm) if episodes else flags.model, tasks, router, final, settings), final)
    return final


def main(words: list[str] | None = None) -> None:
    os.environ.setdefault("TRL_EXPERIMENTAL_SILENCE", "1")
    flags = parse(words)
    router = connect(flags)
    # Python's default ends the process at once, and the bill would not be printed.
    default = signal.signal(signal.SIGTERM, lambda number, _frame: sys.exit(SIGNALLED + number))
    try:
        print(f"The model is in {train(flags, router)}.")
    except grpc.RpcError as error:
        sys.exit(f"error: the router at {flags.server}: {error.details()}")
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")
    finally:
        signal.signal(signal.SIGTERM, default)
        print(router.bill)
