"""Runs inside the sandbox: loads a reply's Python, and tries it on examples or on tests."""

import ast
import contextlib
import io
import json
import math
import textwrap
from typing import Any, Dict, List, Optional

Scope = Dict[str, Any]


def parse(program: str) -> Optional[ast.Module]:
    try:
        return ast.parse(textwrap.dedent(program))
    except (SyntaxError, ValueError, RecursionError):
        return None


def load(programs: List[str], scope: Scope) -> None:
    """A statement that fails, such as a demonstration that reads input, leaves the definitions standing."""
    for tree in filter(None, map(parse, programs)):
        for statement in tree.body:
            with contextlib.suppress(BaseException):
                exec(compile(ast.Module([statement], []), "<reply>", "exec"), scope)


def shows(value: Any, printed: str, expected: str) -> bool:
    try:
        wanted = ast.literal_eval(expected)
    except (SyntaxError, ValueError):
        shown = printed + ("" if value is None else repr(value))
        return shown.split() == expected.split() or shown.lower() == expected.lower()
    if isinstance(value, float) and isinstance(wanted, (int, float)):
        return math.isclose(value, wanted, rel_tol=1e-6, abs_tol=1e-9)
    return bool(value == wanted) or printed.split() == expected.split()


def passes(source: str, expected: str, scope: Scope) -> Optional[bool]:
    """None for an example that is not Python, or that tests nothing."""
    tree = parse(source)
    if tree is None or not tree.body:
        return None
    first = tree.body[0]
    printed = io.StringIO()
    try:
        with contextlib.redirect_stdout(printed):
            if not isinstance(first, ast.Expr):
                exec(compile(tree, "<example>", "exec"), scope)
                return True if isinstance(first, ast.Assert) else None
            value = eval(compile(ast.Expression(first.value), "<example>", "eval"), scope)
        if expected:
            return shows(value, printed.getvalue(), expected)
        return bool(value) if isinstance(first.value, ast.Compare) else None
    except BaseException as error:
        return expected.startswith("Traceback") and type(error).__name__ in expected


def main(text: str) -> None:
    job = json.loads(text)
    result = {"syntax": all(map(parse, job["reply"]))}
    scope: Scope = {"__name__": "reply"}
    with contextlib.redirect_stdout(io.StringIO()):
        if job["examples"] or job["tests"]:
            # The query may hold the imports and helpers that the reply builds on.
            load(job["query"] + job["reply"], scope)
        verdicts = [passes(example["source"], example["expected"], scope) for example in job["examples"]]
        if job["tests"]:
            run_tests(job["tests"], scope)
            verdicts.append(True)
    if any(verdict is not None for verdict in verdicts):
        result["examples"] = False not in verdicts
    print(json.dumps(result))


def run_tests(tests: str, scope: Scope) -> None:
    """Raises unless they pass. As under pytest, a function named `test_...` is one."""
    before = dict(scope)
    exec(compile(tests, "<tests>", "exec"), scope)
    for name, test in list(scope.items()):
        if name.startswith("test_") and callable(test) and before.get(name) is not test:
            test()
