"""jmarl's side of llm_speed.py: the time after a first call that compiles. One JSON line comes out.

time_llm.py WORKLOAD PRECISION [--model NAME] [--repeats N]
"""

import json
from typing import Any

import jax
import numpy as np
from llm_workloads import PAIRS, SAMPLING, WORKLOADS, arguments, prompts, rewards
from turns import await_turn, seconds

from jmarl.llm.answering import answer
from jmarl.llm.step import Step, Tally, compile_clock
from jmarl.llm.tasks.base import TextTask
from jmarl.llm.team import Team
from jmarl.runs.resolve import make_job

if __name__ == "__main__":
    args, clock = arguments(), compile_clock()
    work = WORKLOADS[args.workload]
    task = TextTask(items=prompts(work), formatters=[str, str], reward=lambda x: rewards(len(x)))
    algo: dict[str, Any] = {
        "model": args.model,
        "chat": False,
        "precision": args.precision,
        **SAMPLING,
    }
    algo |= {"lora_rank": 0, "max_new_tokens": work.new_tokens, "prompts": work.prompts}
    if work.kind == "madpo":
        algo |= {
            "name": "madpo",
            "candidates": work.samples,
            "pairs": PAIRS,
            "use_reference": False,
        }
        algo |= {"batch_size": PAIRS * work.prompts, "pair_prompts": work.prompts}
    else:
        algo |= {"name": "magrpo", "group_size": max(2, work.samples)}
    job: Any = make_job({"algo": algo, "env": {"name": "custom/benchmark"}}, task)
    roles = job.trainer.roles
    if work.kind == "sample":
        roles = {"agent_0": roles["agent_0"]._replace(owns="nothing")}
    team = Team(roles, job.models, 0)
    team.agents[0].tokenizer.stops = ()

    def run() -> None:
        if work.kind == "sample":
            answer(team.agents, [task.items], work.samples, np.random.default_rng(0))
        else:
            job.trainer.iterate(team, Step(0, 0, 1, Tally()))
            jax.block_until_ready([agent.learner for agent in team.agents])

    run()
    await_turn()
    took, stats = seconds(run, args.repeats), jax.local_devices()[0].memory_stats()
    device_mib = stats["peak_bytes_in_use"] / 2**20 if stats else None
    print(json.dumps({"seconds": took, "compile_s": clock.seconds, "device_mib": device_mib}))
