"""The examples of docs/reference/environments.md, run as they are printed."""

import re
import tomllib
from pathlib import Path

import pytest

from etude.core.messages import ToolCall
from etude.envs.answer.environment import MATCHES
from etude.envs.loading import EnvironmentSpec
from etude.envs.tools import Tool

PAGE = (Path(__file__).parents[2] / "docs/reference" / "environments.md").read_text()


@pytest.fixture
def examples(tmp_path):
    for source, name in re.findall(r"```python\n(# (\S+)\n.*?)```", PAGE, re.S):
        (tmp_path / name).write_text(source)
    tables = map(tomllib.loads, re.findall(r"```toml\n(.*?)```", PAGE, re.S))
    specs = (EnvironmentSpec(table["tasks"]["env"], table.get("env", {}), tmp_path) for table in tables)
    return {spec.name: spec.build() for spec in specs}


def test_the_plain_example(examples, make_task, grade):
    environment, task = examples["headline.py:Headline"], make_task(keyword="rain")
    environment.validate(task)
    assert grade(environment, task, "Rain returns").outcome == "pass"
    assert grade(environment, task, "Sun returns").cause == "wrong"
    assert grade(environment, task, "rain " * 9).cause == "format"


def test_the_example_with_a_tool(examples, make_task, grade, tmp_path):
    environment, task = examples["stock.py:Stock"], make_task(7, stock={"pens": 7})
    (tool,) = map(Tool.of, environment.start(task, tmp_path).tools)
    assert tool.run(ToolCall("1", "count", '{"item": "pens"}')) == "7"
    assert tool.run(ToolCall("2", "count", '{"item": "ink"}')).startswith("Error: unknown item")
    assert grade(environment, task, "7").outcome == "pass"


def test_every_match_is_listed():
    for name in MATCHES:
        assert f"| `{name}` |" in PAGE
