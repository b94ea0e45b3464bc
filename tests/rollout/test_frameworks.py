"""Agents that others wrote. Only their base URL and key are set."""

import pytest

from benchmarks.agents import run_at_once

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("name", "count"), [("openai-agents", 3), ("pydantic-ai", 3), ("mini-swe-agent", 1)])
def test_each_call_lands_in_its_own_attempt(tmp_path, name, count):
    assert run_at_once(name, tmp_path, count) == count
