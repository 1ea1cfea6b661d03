"""Runs inside the sandbox: loads a reply's Python, and tries it on examples or on tests."""

import __future__

import ast
import contextlib
import importlib.util
import io
import json
import math
import re
import sys
import textwrap
import types
from typing import Any, Dict, List, Optional, Set

Scope = Dict[str, Any]


def parse(program: str) -> Optional[ast.Module]:
    try:
        return ast.parse(textwrap.dedent(program))
    except (SyntaxError, ValueError, RecursionError):
        return None


def load(programs: List[str], scope: Scope) -> Set[str]:
    """Gives the names that they define. A statement that fails, such as a demonstration, leaves the others standing."""
    before = dict(scope)
    for program in programs:
        tree = parse(program)
        flags = __future__.annotations.compiler_flag if "__future__ import annotations" in program else 0
        for statement in tree.body if tree else []:
            with contextlib.suppress(BaseException):
                exec(compile(ast.Module([statement], []), "<reply>", "exec", flags), scope)
    return {name for name, value in scope.items() if name not in before or before[name] is not value}


def functions(programs: List[str]) -> List[ast.FunctionDef]:
    statements = [statement for tree in filter(None, map(parse, programs)) for statement in tree.body]
    return [statement for statement in statements if isinstance(statement, ast.FunctionDef)]


def is_precondition(source: str, query: List[str]) -> bool:
    """An assert within one of the query's own functions is no example."""
    tree = parse(source)
    within = (node for own in functions(query) if not own.name.startswith("test") for node in ast.walk(own))
    asserts = {ast.dump(node) for node in within if isinstance(node, ast.Assert)}
    return bool(tree and tree.body and ast.dump(tree.body[0]) in asserts)


def mentions(source: str, names: Set[str]) -> bool:
    return not names.isdisjoint(re.findall(r"\w+", source))


def shows(value: Any, printed: str, expected: str) -> bool:
    try:
        wanted = ast.literal_eval(expected)
    except (SyntaxError, ValueError):
        if value is not None and "\n" in expected and shows(value, printed, expected.splitlines()[0]):
            # The query's prose goes on straight after the value.
            return True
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
    # A dataclass looks its module up.
    scope = vars(sys.modules.setdefault("reply", types.ModuleType("reply")))
    examples = [example for example in job["examples"] if not is_precondition(example["source"], job["query"])]
    tests = with_entry_point(job["tests"], functions(job["query"]) or functions(job["reply"]))
    if tests and not can_run(tests, job["query"]):
        print("null")
        return
    if (examples and has_modules(job["query"])) or tests:
        with contextlib.redirect_stdout(io.StringIO()):
            # The query may hold the imports and helpers that the reply builds on.
            load(job["query"], scope)
            defined = load(job["reply"], scope)
            verdicts = [passes(example["source"], example["expected"], scope) for example in examples]
            if tests:
                run_tests(tests, scope)
                verdicts.append(True)
        # The query's own code must not pass for the reply.
        tries_reply = any(mentions(source, defined) for source in [tests, *(each["source"] for each in examples)])
        if any(verdict is not None for verdict in verdicts):
            result["examples"] = tries_reply and False not in verdicts
    print(json.dumps(result))


def has_modules(programs: List[str]) -> bool:
    """Whether all that they import at their top level is installed here."""
    names: List[str] = []
    for statement in (statement for tree in filter(None, map(parse, programs)) for statement in tree.body):
        if isinstance(statement, ast.Import):
            names += [alias.name for alias in statement.names]
        elif isinstance(statement, ast.ImportFrom):
            names.append(statement.module or "")
    roots = [name.partition(".")[0] for name in names]
    return all(root in sys.modules or (root and importlib.util.find_spec(root)) for root in roots)


def can_run(tests: str, query: List[str]) -> bool:
    """No reply could pass tests that are not Python, that lack a module, or that need pytest's fixtures."""
    own = [test.args for test in functions([tests]) if test.name.startswith("test_")]
    needs_fixtures = any(len(arguments.args) > len(arguments.defaults) for arguments in own)
    return parse(tests) is not None and has_modules([tests, *query]) and not needs_fixtures


def with_entry_point(tests: str, candidates: List[ast.FunctionDef]) -> str:
    """Tests may define `check(candidate)`, and leave it to be called."""
    is_left_uncalled = tests.count("check(") == 1 and any(test.name == "check" for test in functions([tests]))
    return f"{tests}\ncheck({candidates[-1].name})" if is_left_uncalled and candidates else tests


def run_tests(tests: str, scope: Scope) -> None:
    """Raises unless they pass. Functions named `test_...` are run, and so are such methods of a class of tests."""
    import unittest

    # It would look for the tests elsewhere, and then exit.
    vars(unittest)["main"] = lambda *_, **__: None
    before = dict(scope)
    scope["__name__"] = "__main__"
    exec(compile(textwrap.dedent(tests), "<tests>", "exec"), scope)
    for name, test in list(scope.items()):
        if before.get(name) is test or not callable(test):
            continue
        if isinstance(test, type) and issubclass(test, unittest.TestCase):
            assert unittest.defaultTestLoader.loadTestsFromTestCase(test).run(unittest.TestResult()).wasSuccessful()
        elif isinstance(test, type) and name.startswith("Test"):
            for method in filter(lambda method: method.startswith("test"), vars(test)):
                getattr(test(), method)()
        elif name.startswith("test_"):
            test()
