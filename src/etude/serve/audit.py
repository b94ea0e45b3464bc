"""A random few of a student's requests go to the teacher too, after the client has had its answer."""

import asyncio
import random
from collections.abc import Awaitable, Callable

from etude.core.attempts import Transcript
from etude.core.errors import EtudeError
from etude.core.messages import Message
from etude.core.sampling import Completion
from etude.project.context import ProjectContext
from etude.project.teacher import COMPARABLE, StandIns
from etude.rollout.grading import grade_turns

_MOST_AT_ONCE = 8


class Auditor:
    """For one event loop. While the teacher is slow or down, audits are dropped and no client waits."""

    def __init__(self, context: ProjectContext) -> None:
        self._context = context
        self._running: set[asyncio.Task[None]] = set()

    def consider(self, route: int, made: Transcript, ask: Callable[[], Awaitable[Completion | None]]) -> None:
        config = self._context.config
        if (
            config.tasks.env in COMPARABLE
            and random.random() < config.distill.audit
            and len(self._running) < _MOST_AT_ONCE
        ):
            self._running.add(task := asyncio.create_task(self._audit(route, made, ask)))
            task.add_done_callback(self._running.discard)

    async def _audit(self, route: int, made: Transcript, ask: Callable[[], Awaitable[Completion | None]]) -> None:
        try:
            if (teachers := await ask()) and not teachers.cut_off:
                agreed = await asyncio.to_thread(self._agrees, made, teachers.message)
                if agreed is not None:
                    self._context.store.routes.set_agreed(route, agreed)
        except (EtudeError, OSError) as error:
            self._context.progress.warn(f"An audit of the student failed: {error}.")

    def _agrees(self, made: Transcript, teachers: Message) -> bool | None:
        """None where the grader failed."""
        environment = self._context.environment
        task = StandIns(environment, made.turns).served(made, teachers)
        outcome = grade_turns(environment, task, made.turns).outcome if task else "fail"
        return None if outcome == "error" else outcome == "pass"
