import pytest

from etude.envs.answer.environment import AnswerEnvironment


@pytest.fixture(scope="session")
def verdict(make_task, grade):
    def graded(reference, reply, choices=None, question="Question?", **options):
        return grade(AnswerEnvironment(**options), make_task(reference, question=question, choices=choices), reply)

    return graded


@pytest.fixture(scope="session")
def result(verdict):
    def cause(*arguments, **options):
        graded = verdict(*arguments, **options)
        return graded.cause or graded.outcome

    return cause
