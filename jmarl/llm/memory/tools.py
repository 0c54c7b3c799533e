"""What the agent sees for a chunk, and the tool calls with which it answers."""

import json
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import json_repair

from jmarl.llm.memory.store import CORE, KINDS, Memory

INSERT, UPDATE, DELETE = "new_memory_insert", "memory_update", "memory_delete"
CONTENT = {INSERT: "content", UPDATE: "new_content", DELETE: None}  # each tool's text argument
DONE = "done"
INSTRUCTIONS = f"""Keep a memory of the text, for answering questions later. The tools are:
{INSERT}(memory_type, content)
{UPDATE}(memory_type, new_content, memory_id)
{DELETE}(memory_type, memory_id)
The types are {KINDS[0]} (facts), {KINDS[1]} (events with their time) and {CORE} (one summary, \
with no id and no insert). Write each call as:
✿FUNCTION✿: name
✿ARGS✿: {{json}}
If nothing is worth keeping, write {DONE}.

"""
WORDS = f'{INSTRUCTIONS} ✿: {{" ": " ", "}} New text 1 2 3 4 5 6 7 8 9'  # for a scratch model
_FUNCTION, _ARGS = (re.compile(rf"✿\s*{name}\s*✿\s*:") for name in ("FUNCTION", "ARGS"))


class View(NamedTuple):
    """A prompt numbers the entries that it shows from 1, however large the memory is."""

    prompt: str
    ids: dict[str, list[int]]  # by kind, in the order shown


class Call(NamedTuple):
    tool: str
    kind: str
    content: str
    succeeded: bool


def view_of(memory: Memory, chunk: str, latest: int, related: int, instructions: bool) -> View:
    ids, lines = {}, [f"{CORE}: {_quoted(memory.core)}"] * bool(memory.core)
    for kind, entries in memory.lists.items():
        ids[kind] = list(dict.fromkeys(entries.related(chunk, related) + entries.latest(latest)))
        shown = enumerate(ids[kind], 1)
        lines += [f"{kind} {number}: {_quoted(entries.texts[id_])}" for number, id_ in shown]
    return View(INSTRUCTIONS * instructions + "\n".join([*lines, f"New text: {chunk}"]), ids)


def written(tool: str, **arguments: str) -> str:
    return f"✿FUNCTION✿: {tool}\n✿ARGS✿: {_quoted(arguments)}"


def abstains(text: str) -> bool:
    return text.strip().lower() in ("", DONE, f"{DONE}.")


def execute(text: str, memory: Memory, view: View, fits_core: Callable[[str], bool]) -> list[Call]:
    """Carry out the calls in `text`, in order. Whatever is wrong with one, it just fails."""
    calls = []
    for part in _FUNCTION.split(text)[1:]:
        tool, raw, *_ = *_ARGS.split(part), ""
        tool, arguments = tool.strip(), _arguments(raw)
        kind, content = arguments.get("memory_type", ""), arguments.get(CONTENT.get(tool) or "", "")
        done = tool in CONTENT and bool(content or tool == DELETE)
        if done and kind == CORE:
            done = tool != INSERT and fits_core(content) and content != memory.core
            memory.core = content if done else memory.core
        elif done := done and kind in KINDS:
            entries, numbered = memory.lists[kind], enumerate(view.ids[kind], 1)
            id_ = {str(n): id_ for n, id_ in numbered}.get(arguments.get("memory_id", ""), -1)
            if tool == INSERT:
                done = entries.insert(content)
            else:
                done = entries.update(id_, content) if tool == UPDATE else entries.delete(id_)
        calls.append(Call(tool, kind, content, done))
    return calls


def _arguments(raw: str) -> dict[str, str]:
    try:
        found = json_repair.loads(raw)
    except Exception:  # a repairer of arbitrary text fails in arbitrary ways
        return {}
    if not isinstance(found, dict):
        return {}
    texts = {key: str(value) for key, value in found.items() if type(value) in (str, int)}
    # JSON can spell half a surrogate pair, which no tokenizer takes.
    return {key.strip(): x.encode(errors="replace").decode().strip() for key, x in texts.items()}


def _quoted(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
