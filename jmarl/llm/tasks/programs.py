"""Reading Python that a model wrote, and a benchmark's tests, without running either."""

import ast
import re
import textwrap
import warnings
from typing import Literal

HELPER = "aux"
Use = Literal["none", "wrapped", "used"]


def function_in(text: str, name: str) -> str:
    """The first definition of `name` that has a return, after the imports in `text`; or ""."""
    # By lines, so that the prose around it and a syntax error within it are told apart.
    block = rf"^([ \t]*)def {re.escape(name)}\b.*(?:\n(?:\1[ \t)].*|[ \t]*$))*"
    found = (textwrap.dedent(match[0]).rstrip() for match in re.finditer(block, text, re.M))
    function = next((each for each in found if re.search(r"\breturn\b", each)), "")
    lines = re.findall(r"^(?:import|from) .*", text, re.M) if function else []
    return "\n".join([*filter(parsed, lines), function])


def parsed(code: str) -> ast.Module | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(code)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def use_of_helper(main: ast.Module) -> tuple[Use, bool]:
    """How the last function in `main` uses the helper, and whether it ever drops its result."""
    function = main.body[-1]
    assert isinstance(function, ast.FunctionDef)
    nodes = list(ast.walk(function))
    if not any(map(_calls_helper, nodes)):
        return "none", False
    dropped = any(isinstance(node, ast.Expr) and _calls_helper(node.value) for node in nodes)
    match function.body[ast.get_docstring(function) is not None :]:
        case [ast.Return(value=call)]:
            wraps = _calls_helper(call)
        case [ast.Assign(targets=[ast.Name(id=name)], value=call), ast.Return(ast.Name(id=same))]:
            wraps = name == same and _calls_helper(call)
        case _:
            wraps = False
    return "wrapped" if wraps else "used", dropped


def test_cases(test: ast.Module, entry_point: str) -> list[tuple[str, str]]:
    """For each statement that asserts something: its text, and a program that runs only it.

    The statements are those of `check(candidate)`, as in HumanEval, or else the module's own.
    """
    checks = [x for x in test.body if isinstance(x, ast.FunctionDef) and x.name == "check"]
    statements, setup, cases = (checks[0] if checks else test).body, [], []
    if checks and checks[0].args.args:
        call = f"check({entry_point})"
        setup = [ast.unparse(x) for x in test.body if x is not checks[0]]
        setup = [x for x in setup if x != call] + [f"{checks[0].args.args[0].arg} = {entry_point}"]
    for statement in statements:
        text = ast.unparse(statement)
        claims = [node.test for node in ast.walk(statement) if isinstance(node, ast.Assert)]
        # HumanEval has many an `assert True`, which any answer would pass.
        if isinstance(statement, ast.FunctionDef) or all(
            isinstance(c, ast.Constant) for c in claims
        ):
            setup.append(text)
        else:
            cases.append((text, "\n".join([*setup, text])))
    if not cases and checks:  # its asserts are all in functions that it calls
        return [(f"check({entry_point})", f"{ast.unparse(test)}\ncheck({entry_point})")]
    return cases


def _calls_helper(node: ast.AST | None) -> bool:
    return isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id == HELPER
