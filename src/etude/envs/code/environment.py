"""The `code` environment."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from etude.core.attempts import Transcript, Verdict
from etude.core.messages import Message
from etude.core.tasks import Task
from etude.envs.builtin import BuiltIn, Luggage
from etude.envs.code import solution, tester
from etude.envs.code.assembly import defines
from etude.envs.code.cheats import cheats
from etude.envs.code.problem import Problem
from etude.envs.code.replies import pieces, raw_reply
from etude.envs.code.settings import CodeSettings
from etude.envs.guards import broke_guard, over_limit, patiently
from etude.envs.replies import check_length
from etude.files.markdown import fenced
from etude.sandbox.pair import Pair
from etude.sandbox.sandbox import Sandbox


class CodeEnvironment(BuiltIn):
    version = 2

    def __init__(self, root: Path = Path(), /, **options: object) -> None:
        super().__init__(root)
        self.settings = CodeSettings.model_validate(options)
        sandbox, readable = Sandbox(self.settings.sandbox), self.settings.readable_paths(self.root)
        self._pair = Pair(sandbox, tester.main, solution.main, self.settings.limits(), readable)

    def grade(self, task: Task, transcript: Transcript) -> Verdict:
        problem = Problem.of(task)
        if not (reply := raw_reply(transcript)):
            return Verdict.failed("The reply is empty.", cause="format")
        return check_length(reply) or patiently(lambda alone: self._check(problem, reply, alone))

    def solve(self, task: Task) -> Sequence[Message] | None:
        """The whole function, where the reference is only a body."""
        problem = Problem.of(task)
        if not (code := problem.reference):
            return None
        if code[0].isspace() and problem.starter:
            code = f"{problem.starter}\n{code}"
        return (Message("assistant", fenced(code, "python") if defines(code, problem.entry_point) else code),)

    def validate(self, task: Task) -> None:
        Problem.of(task).check_syntax()
        self._pair.sandbox.choose()

    def files(self, task: Task) -> Sequence[Path]:
        """A task holds its own tests, so only the files that `readable` names one by one."""
        return [Path(path) for path in self._pair.readable if Path(path).is_file()]

    def luggage(self, tasks: Sequence[Task]) -> Luggage:
        return Luggage(self.settings.own_readable(self.root))

    def cheats(self, task: Task) -> Mapping[str, str]:
        return cheats(Problem.of(task))

    def _check(self, problem: Problem, reply: str, alone: bool) -> Verdict:
        request = json.dumps([pieces(reply, problem.entry_point), problem.tests, problem.starter, problem.entry_point])
        ending, answer = self._pair.run(request.encode(), alone=alone, keep=problem.leaves_no_trace)
        if ending.limit:
            return over_limit(ending.limit)
        if ending.status != 0 or answer is None:
            return Verdict.error(f"the tests' process ended without a result, with status {ending.status}")
        return _verdict(*json.loads(answer))


def _verdict(kind: str, feedback: str, test_line: int) -> Verdict:
    match kind:
        case "pass":
            return Verdict.passed()
        case "wrong" | "format":
            return Verdict.failed(feedback, cause=kind, details={"test_line": test_line} if test_line else None)
        case "memory":
            return over_limit(kind)
        case "channel":
            return broke_guard(kind, feedback)
    return Verdict.error(feedback)
