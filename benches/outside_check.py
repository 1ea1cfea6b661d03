"""Sets `grade` beside math-verify on whole replies: `python3 benches/outside_check.py DATA`, after a release build."""

import json
import re
import sys
import tempfile
from collections import Counter
from pathlib import Path

from math_verify import parse, verify
from quality import read, router

# The third task's answers are Python values, which math-verify does not read.
MATHEMATICS = ("gsm8k", "math-level5")
ANSWER_FIELD = re.compile(r'"answer"\s*:\s*("(?:[^"\\]|\\.)*"|[^,}\n]*)')


def answer_field(reply: str) -> str:
    """Many replies are not quite JSON, because their LaTeX is not escaped."""
    fields = ANSWER_FIELD.findall(reply)
    return str(fields[-1]).strip().strip('"').replace("\\\\", "\\") if fields else ""


def accepts(reply: str, reference: str) -> bool:
    return bool(verify(parse(f"${reference}$"), parse(f"${answer_field(reply).replace('$', '')}$")))


def main() -> None:
    log = Path(sys.argv[1]) / "replies/test.jsonl"
    verdicts: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as work:
        graded = Path(work) / "graded.jsonl"
        router("grade", "--outcomes", log, "--out", graded)
        for row in read(graded):
            for outcome in row["outcomes"] if row["task"] in MATHEMATICS else []:
                ours, theirs = outcome["correct"] is True, accepts(outcome["reply"], row["reference"])
                verdicts["the same" if ours == theirs else "only we accept" if ours else "only it accepts"] += 1
    print(json.dumps({verdict: round(count / verdicts.total(), 4) for verdict, count in verdicts.items()}))


if __name__ == "__main__":
    main()
