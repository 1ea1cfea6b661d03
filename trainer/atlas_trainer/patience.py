"""Keeps one failed call, or one task that always fails, from ending a long run."""

import sys
import time
from collections.abc import Callable
from textwrap import shorten
from typing import TypeVar

import grpc

Result = TypeVar("Result")

# Longer in all than the half minute for which the router ejects a model.
RETRY_SECONDS = (2, 10, 40)
# When this many fail in a row, the fault is not the tasks'.
MOST_FAILED_TASKS = 3
# An outage, or a task that is too long for a model.
PASSED_OVER = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.OUT_OF_RANGE)
# Enough to find it in its file.
SHOWN_OF_A_TASK = 100


class Patience:
    def __init__(self) -> None:
        self.failed_tasks = 0

    def play(self, task: str, play: Callable[[str], Result]) -> Result | None:
        """`None` if the task is to be skipped."""
        try:
            result = with_retries(lambda: play(task))
        except grpc.RpcError as error:
            self.failed_tasks += 1
            if error.code() not in PASSED_OVER or self.failed_tasks == MOST_FAILED_TASKS:
                raise
            print(f"passing over {shorten(task, SHOWN_OF_A_TASK)}: {error.details()}", file=sys.stderr)
            return None
        self.failed_tasks = 0
        return result


def with_retries(play: Callable[[], Result]) -> Result:
    for seconds in RETRY_SECONDS:
        try:
            return play()
        except grpc.RpcError as error:
            if error.code() not in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.RESOURCE_EXHAUSTED):
                raise
            print(f"trying again in {seconds} s: {error.details()}", file=sys.stderr)
            time.sleep(seconds)
    return play()
