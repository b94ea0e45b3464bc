"""promptfoo's tests: variables, and assertions in `__expected` columns or under `assert`.

Where every assertion gives an answer, that is the reference. Otherwise a row's assertions become one pattern.
"""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass

import regex

from etude.files.rows import Row, column_key
from etude.tasks.formats.layout import Cells, Flags, Found, Layout, LeftOutError
from etude.tasks.guess_columns import content_columns
from etude.tasks.guess_grading import REGEX, SHORT_TEXT
from etude.tasks.prompts import Template
from etude.tasks.table import Table, as_label, as_literal, as_text, is_empty

_PREFIXED = re.compile(r"(?!https?:)(?P<kind>[a-z][a-z0-9-]+)(?:\([\d.]+\))?:(?P<value>.*)", re.DOTALL)
_BARE = re.compile(r"(not-)?((is|contains|context|answer|perplexity)-[a-z-]+|moderation|perplexity|guardrails)")
_ANSWERS = ("equals", "contains", "icontains", "contains-any", "icontains-any")
_PATTERNS = (*_ANSWERS, "contains-all", "icontains-all", "starts-with", "regex")


@dataclass(frozen=True, slots=True)
class _Assertion:
    kind: str
    values: list[str]

    @classmethod
    def of(cls, kind: str, value: object) -> "_Assertion":
        several = isinstance(value, str) and kind.endswith(("-any", "-all"))
        items = value if isinstance(value, list) else as_text(value).split(",") if several else [value]
        values = [as_label(item) for item in items if not is_empty(item)]
        if kind.removeprefix("not-") not in _PATTERNS or not values:
            raise LeftOutError(f'Etude cannot grade the assertion "{kind}"')
        if any(value.startswith("file://") or "{{" in value for value in values):
            raise LeftOutError(f'the assertion "{kind}" takes its value from a file or a variable')
        return cls(kind, values)

    @property
    def pattern(self) -> str:
        """A test at the start of the reply, which consumes nothing."""
        kind = self.kind.removeprefix("not-")
        texts = [
            f"(?{'i' * kind.startswith('i')}:{value if kind == 'regex' else re.escape(value)})" for value in self.values
        ]
        if kind in ("equals", "starts-with"):
            test = texts[0] + r"\Z" * (kind == "equals")
        elif kind.endswith("-all"):
            test = "".join(rf"(?=[\s\S]*?{text})" for text in texts)
        else:
            test = rf"[\s\S]*?(?:{'|'.join(texts)})"
        return f"(?={test})" if kind == self.kind else f"(?!{test})"


class Promptfoo(Layout):
    names = ("promptfoo", "promptfoo-patterns")

    @classmethod
    def find(cls, table: Table, flags: Flags) -> Found | None:
        expected = [key for key in table.columns if key.startswith("__expected")]
        expected += ["assert"] if {"vars", "assert"} <= table.columns.keys() else []
        if not expected or flags.reference not in (None, *expected):
            return None
        tests = []
        for row in table.rows:
            with suppress(LeftOutError):
                tests.append(_assertions(row))
        inputs = [key for key in content_columns(table) if not key.startswith("__")]
        if "assert" in expected:
            inputs = list(dict.fromkeys(key for row in table.rows for key in _variables(row)))
        before, after = (f"{{{key}}}" * (key in table.columns) for key in ("__prefix", "__suffix"))
        if flags.layout == "promptfoo" or (not flags.layout and all(map(_is_answer, tests))):
            name, grading = "promptfoo", SHORT_TEXT
            note = (
                "These are promptfoo's tests. Each assertion gives an answer, which passes in any ordinary form. "
                "To hold replies to the assertions' letter, pass --layout promptfoo-patterns."
            )
        else:
            name, grading = "promptfoo-patterns", REGEX
            note = "These are promptfoo's tests. A reply must meet all of its row's assertions, to the letter."
        used = [*expected, "vars", "__prefix", "__suffix"]
        return Found(name, {}, note, inputs, f"{before}{{}}{after}", grading, used)

    @property
    def adds(self) -> Collection[str]:
        return Template.parse(self.settings.template or "", ()).names if "vars" in self.table.columns else ()

    def ask(self, row: Row) -> Cells:
        return _variables(row)

    def answer(self, row: Row) -> Cells:
        assertions = _assertions(row)
        if self.settings.layout == "promptfoo-patterns":
            pattern = r"\A" + "".join(assertion.pattern for assertion in assertions)
            try:
                regex.compile(pattern)
            except (regex.error, RecursionError):
                raise LeftOutError('the assertion "regex" is no regular expression that Etude reads') from None
            return {self.reference: pattern}
        if not _is_answer(assertions):
            kinds = " with ".join(f'"{assertion.kind}"' for assertion in assertions)
            raise LeftOutError(f'{kinds} needs layout = "promptfoo-patterns"')
        answers = assertions[0].values
        return {self.reference: answers if len(answers) > 1 else answers[0]}


def _is_answer(assertions: list[_Assertion]) -> bool:
    return len(assertions) == 1 and assertions[0].kind in _ANSWERS


def _variables(row: Row) -> Cells:
    variables = as_literal(row.values.get("vars"))
    return {column_key(name): value for name, value in variables.items()} if isinstance(variables, dict) else {}


def _assertions(row: Row) -> list[_Assertion]:
    assertions = [_Assertion.of(kind, value) for kind, value in _written(row)]
    if not assertions:
        raise LeftOutError("there is no assertion")
    if len(assertions) > 1 and not all(is_empty(row.values.get(key)) for key in ("threshold", "__threshold")):
        raise LeftOutError("Etude cannot grade a threshold over several assertions")
    if all(assertion.kind.startswith("not-") for assertion in assertions):
        raise LeftOutError(f'"{assertions[0].kind}" alone says what is wrong, so nonsense would pass')
    return assertions


def _written(row: Row) -> Iterator[tuple[str, object]]:
    for key, cell in row.values.items():
        if key.startswith("__expected") and (text := as_label(cell)):
            prefixed = _PREFIXED.fullmatch(text)
            yield (
                (prefixed["kind"], prefixed["value"])
                if prefixed
                else (text if _BARE.fullmatch(text) else "equals", text)
            )
    listed = as_literal(row.values.get("assert"))
    for item in listed if isinstance(listed, list) else ():
        if not isinstance(item, dict) or item.get("transform"):
            raise LeftOutError("Etude cannot grade an assertion that has a transform, or is no object")
        yield as_label(item.get("type")), item.get("value")
