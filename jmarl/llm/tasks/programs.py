"""Reading Python that a model wrote, and a benchmark's tests, without running either."""

import ast
import re
import textwrap
import warnings
from typing import Any, Literal

HELPER = "aux"
FENCED = r"```[^\n]*\n(.*?)(?:```|\Z)"
Use = Literal["none", "wrapped", "used"]


def function_in(text: str, name: str, partner: str = "") -> str:
    """The first definition of `name` that has a return, after what it needs in `text`; or "".

    A definition of `partner`, which another agent writes, is left out.
    """
    text = re.sub(r"\r\n?", "\n", text)
    imports = list(filter(parsed, re.findall(r"^(?:import|from) .*", text, re.M)))
    for code in map(textwrap.dedent, (*re.findall(FENCED, text, re.S), text)):
        if found := _with_needs(code, name, partner):
            return "\n".join([*imports, *found])
    # By lines, so that the prose around it and a syntax error within it are told apart.
    uncommented = re.sub(r"^[ \t]*#.*\n", "", text, flags=re.M)
    head = rf"^([ \t]*)(?:@.*\n\1)*def {re.escape(name)}\b.*"
    blocks = re.finditer(rf"{head}(?:\n(?:\1[ \t)].*|[ \t]*$))*", uncommented, re.M)
    functions = (textwrap.dedent(block[0]).rstrip() for block in blocks)
    function = next((each for each in functions if re.search(r"\breturn\b", each)), "")
    return function and "\n".join([*imports, function])


def _with_needs(code: str, name: str, partner: str) -> list[str]:
    """If `code` parses: the functions, classes and constants that `name` uses, and then itself."""
    body, lines = getattr(parsed(code), "body", []), code.split("\n")
    functions = (x for x in body if isinstance(x, ast.FunctionDef) and x.name == name)
    function = next((x for x in functions if any(map(_is_return, ast.walk(x)))), None)
    if not function:
        return []
    kept: list[Any] = [function]
    for statement in kept:  # which grows
        used = _globals_in(statement)
        kept += [x for x in body if _defined(x) & used - {name, partner} and x not in kept]
    ordered = [*sorted(kept[1:], key=lambda x: x.lineno), function]
    starts = (min(x.lineno for x in (own, *getattr(own, "decorator_list", ()))) for own in ordered)
    texts = ["\n".join(lines[at - 1 : x.end_lineno]) for at, x in zip(starts, ordered, strict=True)]
    return texts if parsed("\n".join(texts)) else []


def _defined(statement: ast.stmt) -> set[str]:
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return {statement.name}
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return {each.asname or each.name for each in statement.names}
    if isinstance(statement, ast.Assign | ast.AnnAssign):
        names = (x for x in ast.walk(statement) if isinstance(x, ast.Name))
        return {x.id for x in names if isinstance(x.ctx, ast.Store)}
    return set()


def _globals_in(statement: ast.stmt) -> set[str]:
    """Not a function's own variables, whose names an example after it often has too."""
    nodes = list(ast.walk(statement))
    names = [x for x in nodes if isinstance(x, ast.Name)]
    own = {x.id for x in names if isinstance(x.ctx, ast.Store)}
    own |= {x.arg for x in nodes if isinstance(x, ast.arg)}
    declared = {name for x in nodes if isinstance(x, ast.Global) for name in x.names}
    return {x.id for x in names} - own | declared


def _is_return(node: ast.AST) -> bool:
    return isinstance(node, ast.Return)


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
