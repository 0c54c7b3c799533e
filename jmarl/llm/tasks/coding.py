"""One agent writes a helper and the other the function that uses it, for HumanEval's format."""

import functools
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Literal, NamedTuple

from jmarl.errors import require
from jmarl.llm.sandbox import Sandbox
from jmarl.llm.tasks import programs
from jmarl.llm.tasks.base import Attempt, Item, Score, TextTask
from jmarl.llm.tasks.programs import HELPER
from jmarl.llm.tasks.tables import Row, load_items

Feedback = Literal["level_feedback", "level_passed", "passed", "plain", "expert_edits"]
BEST = 4.0
MOST_TIMEOUTS = 3  # after these, an answer's other tests count as failed


class Verdict(NamedTuple):
    helper: str  # the code that was found, or ""
    main: str
    syntax: bool = False
    passed: float = 0.0  # the share of tests
    failure: str = ""  # the first failing test and its error
    use: programs.Use = "none"
    dropped: bool = False

    @property
    def reward(self) -> float:
        reward = 0.4 * bool(self.helper) + 0.6 * bool(self.main) + 0.5 * self.syntax + self.passed
        if self.passed and self.use != "none":
            reward += 0.5 + (self.use == "used") - 0.5 * self.dropped
        return reward


def coding(
    data: str | None = None,
    eval_data: str | None = None,
    held_out: float = 0.25,
    turns: int = 2,
    feedback: Feedback = "level_feedback",
    expert: str | None = None,
    expert_url: str | None = None,
    timeout_s: float = 10.0,
    memory_mib: int = 256,
) -> TextTask:
    """For `expert_edits`, `expert` is a local model, or with `expert_url` one at that endpoint."""
    require(
        (feedback == "expert_edits") == bool(expert),
        "env.feedback=expert_edits and env.expert, a model's name, go together.",
    )
    require(expert or not expert_url, "env.expert_url needs env.expert, a model's name.")
    items, sandbox = (
        load_items("coding", data, eval_data, held_out, _parse),
        Sandbox(timeout_s, memory_mib),
    )
    adviser = None
    if expert:
        from jmarl.llm.responders import responder

        adviser = responder(expert, expert_url)

    def reward(attempts: Sequence[Attempt]) -> list[Score]:
        with ThreadPoolExecutor(sandbox.workers) as pool:
            verdicts = list(pool.map(lambda a: judge(a.item, a.completions, sandbox), attempts))
        return [Score(v.reward, {"passed": v.passed, "solved": v.passed == 1}, v) for v in verdicts]

    def revise(attempts: Sequence[Attempt]) -> list[list[str]]:
        verdicts = [attempt.score.report for attempt in attempts if attempt.score]
        if adviser:
            notes = adviser([_review(a.item, v) for a, v in zip(attempts, verdicts, strict=True)])
        else:
            notes = [remarks(verdict, feedback) for verdict in verdicts]
        return [
            [
                f"{_request(agent, attempt.item)}\n\nYour last answer:\n{own}\n\n{note}\nRevise it."
                for agent, own in enumerate(attempt.completions)
            ]
            for attempt, note in zip(attempts, notes, strict=True)
        ]

    formatters = [functools.partial(_request, agent) for agent in range(2)]
    return TextTask(
        **items,
        formatters=formatters,
        reward=reward,
        turns=turns,
        feedback=revise,
        solved_at=BEST,
        prepare=lambda: sandbox.run(""),
    )


def judge(item: Item, completions: Sequence[str], sandbox: Sandbox) -> Verdict:
    helper = programs.function_in(completions[0], HELPER, item["entry_point"])
    main = programs.function_in(completions[1], item["entry_point"], HELPER)
    main_tree = programs.parsed(main)
    if not (main and main_tree and programs.parsed(helper)):
        return Verdict(helper, main)
    # The problem's own text comes first, for its imports and given functions.
    program, failures, timeouts = "\n".join([item["stub"], helper, main]), [], 0
    for text, test in item["cases"]:
        tested = program, item["entry_point"], item["stub"], test
        outcome = sandbox.test(*tested) if timeouts < MOST_TIMEOUTS else None
        timeouts += bool(outcome and outcome.timed_out)
        if outcome is None or outcome.error:
            failures.append(f"{text}\n{outcome and outcome.error}")
    use, dropped = programs.use_of_helper(main_tree) if helper else ("none", False)
    passed = 1 - len(failures) / len(item["cases"])
    return Verdict(helper, main, True, passed, "".join(failures[:1]), use, dropped)  # type: ignore[arg-type]


def remarks(verdict: Verdict, mode: Feedback) -> str:
    flags = {
        f"{HELPER} is defined and returns": verdict.helper,
        "The main function is defined and returns": verdict.main,
        "The syntax is valid": verdict.syntax,
        "All tests pass": verdict.passed == 1,
        f"The main function builds on {HELPER}": verdict.use == "used" and not verdict.dropped,
    }
    if mode in ("plain", "passed"):
        return f"All checks pass: {'yes' if all(flags.values()) else 'no'}" * (mode == "passed")
    lines = [f"{name}: {'yes' if holds else 'no'}" for name, holds in flags.items()]
    if mode == "level_feedback" and verdict.failure:
        lines.append(
            f"{verdict.passed:.0%} of the tests pass. This fails:\n{verdict.failure[:600]}"
        )
    return "\n".join(lines)


def _parse(row: Row) -> Item:
    prompt, entry_point = row.text("prompt"), row.text("entry_point").strip()
    row.require(entry_point.isidentifier() and entry_point != HELPER, "entry_point is no name")
    test = programs.parsed(row.text("test"))
    cases = programs.test_cases(test, entry_point) if test else []
    row.require(cases, "test must be valid Python with an assert")
    stub = next(filter(programs.parsed, (prompt, f"{prompt}\n    pass")), "")  # or it is prose
    return {"prompt": prompt.strip(), "entry_point": entry_point, "stub": stub, "cases": cases}


def _request(agent: int, item: Item) -> str:
    name = item["entry_point"]
    job = (
        f"Write a Python helper function named {HELPER} that does a useful part of {name}.",
        f"Write the Python function {name}. Call {HELPER}(), a helper that your partner writes.",
    )[agent]
    return f"{item['prompt']}\n\n{job} Answer with that function only."


def _review(item: Item, verdict: Verdict) -> str:
    return (
        f"{item['prompt']}\n\nTwo programmers wrote this:\n{verdict.helper}\n\n{verdict.main}\n\n"
        f"{remarks(verdict, 'level_feedback')}\n\nSay briefly which edits each function needs."
    )
