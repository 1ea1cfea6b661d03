"""Runs inside the sandbox: executes programs sent as JSON lines, and keeps their variables."""

import ast
import builtins
import difflib
import io
import json
import sys
from typing import Any, Callable, Dict

# The router enforces its own limit. This one ends an endless loop early, with a clear error.
MAX_OUTPUT = 64 * 1024
FROM_ROUTER, TO_ROUTER = sys.stdin, sys.stdout


class ToolError(Exception):
    """A tool's call failed."""


class Output(io.StringIO):
    def write(self, text: str) -> int:
        if self.tell() + len(text) > MAX_OUTPUT:
            raise OverflowError(f"the output is over the limit of {MAX_OUTPUT} characters")
        return super().write(text)


def exchange(message: Dict[str, Any]) -> Any:
    TO_ROUTER.write(json.dumps(message) + "\n")
    TO_ROUTER.flush()
    return json.loads(FROM_ROUTER.readline())


def tool(name: str) -> Callable[..., Any]:
    def call(*positional: Any, **arguments: Any) -> Any:
        if positional:
            raise TypeError(f"{name} takes keyword arguments only")
        reply = exchange({"call": {"name": name, "arguments": arguments}})
        if "Err" in reply:
            raise ToolError(reply["Err"])
        try:
            return json.loads(reply["Ok"])
        except ValueError:
            return reply["Ok"]

    return call


def execute(code: str, scope: Dict[str, Any]) -> None:
    """Prints the value of a last expression, as the interactive prompt does."""
    tree = ast.parse(code, "<program>")
    last = tree.body[-1] if tree.body else None
    if isinstance(last, ast.Expr):
        tree.body.pop()
    exec(compile(tree, "<program>", "exec"), scope)
    if isinstance(last, ast.Expr):
        value = eval(compile(ast.Expression(last.value), "<program>", "eval"), scope)
        if value is not None:
            print(value)


def describe(error: BaseException, scope: Dict[str, Any]) -> str:
    text = f"{type(error).__name__}: {error}"[:2000]
    if isinstance(error, NameError) and "'" in text:
        close = difflib.get_close_matches(text.split("'")[1], list(scope))
        if close:
            text += f". Did you mean {' or '.join(close)}?"
    return text


def main() -> None:
    # The site module, which is not loaded, would have defined these.
    vars(builtins).update(exit=sys.exit, quit=sys.exit)
    scope: Dict[str, Any] = {"__name__": "__main__", "ToolError": ToolError}
    request = json.loads(FROM_ROUTER.readline())
    while True:
        scope.update({name: tool(name) for name in request["functions"]})
        output = Output()
        sys.stdin, sys.stdout, sys.stderr = io.StringIO(), output, Output()
        try:
            execute(request["code"], scope)
        except BaseException as error:
            if not isinstance(error, SystemExit) or error.code:
                request = exchange({"failed": describe(error, scope)})
                continue
        request = exchange({"printed": output.getvalue()})


main()
