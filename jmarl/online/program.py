"""What a run drives to learn in an environment."""

from pathlib import Path
from typing import Any

from jmarl.online.job import make_online_job
from jmarl.online.policy import policy_of
from jmarl.online.portable import write_policy
from jmarl.runs.compiled import CompiledProgram
from jmarl.runs.job import Job
from jmarl.runs.request import Request


class OnlineProgram(CompiledProgram):
    divides_seeds = True

    @classmethod
    def job_for(cls, request: Request) -> Job:
        return make_online_job(request)

    def export(self, learner: Any, index: int, folder: Path) -> None:
        write_policy(policy_of(self, learner, index), folder)
