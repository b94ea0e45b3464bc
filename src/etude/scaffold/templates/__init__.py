"""Projects to start from. A template is a folder of files here, and a line in the table for its generated tasks."""

import json
import random
from collections.abc import Callable, Iterator
from importlib.resources import files

from etude.core.errors import InputError
from etude.scaffold.templates.agent_tasks import agent_files
from etude.scaffold.templates.sql_tasks import sql_tasks

_GENERATED: dict[str, Callable[[], dict[str, str]]] = {
    "answer": dict,
    "search": dict,
    "agent": agent_files,
    "sql": lambda: {"tasks.jsonl": sql_tasks()},
    "code": lambda: {"tasks.jsonl": "".join(json.dumps(task) + "\n" for task in _code_tasks(random.Random(0)))},
}

_NUMBERS = {
    "even": ("that are even", "x % 2 == 0"),
    "odd": ("that are odd", "x % 2 == 1"),
    "positive": ("above zero", "x > 0"),
    "negative": ("below zero", "x < 0"),
    "nonzero": ("that are not zero", "x != 0"),
    "large": ("above 10", "x > 10"),
    "small": ("below 5", "x < 5"),
    "thirds": ("that are divisible by 3", "x % 3 == 0"),
    "unround": ("that are not divisible by 5", "x % 5 != 0"),
    "digits": ("from 0 to 9, both included", "0 <= x <= 9"),
    "far": ("whose absolute value is at least 8", "abs(x) >= 8"),
    "lone": ("that occur exactly once in the list", "numbers.count(x) == 1"),
}
_WORDS = {
    "long": ("with more than 4 characters", "len(x) > 4"),
    "short": ("with fewer than 4 characters", "len(x) < 4"),
    "upper": ("that are in upper case", "x.isupper()"),
    "lower": ("that are in lower case", "x.islower()"),
    "s_words": ("that start with 's'", "x.startswith('s')"),
    "ing_words": ("that end with 'ing'", "x.endswith('ing')"),
    "a_words": ("that hold the letter 'a'", "'a' in x"),
    "without_e": ("that do not hold the letter 'e'", "'e' not in x"),
    "palindromes": ("that read the same backwards", "x == x[::-1]"),
    "coded": ("that hold a digit", "any(c.isdigit() for c in x)"),
    "even_length": ("with an even number of characters", "len(x) % 2 == 0"),
    "hyphenated": ("that hold a hyphen", "'-' in x"),
}
_USES = {
    "keep": ("Return a list of the {items}, in their order.", "[x for x in {name} if {test}]"),
    "count": ("Return the count of the {items}.", "sum(1 for x in {name} if {test})"),
    "sort": ("Return a sorted list of the {items}.", "sorted(x for x in {name} if {test})"),
    "drop": ("Return the list without the {items}.", "[x for x in {name} if not ({test})]"),
    "first": ("Return the first of the {items}, or None.", "next((x for x in {name} if {test}), None)"),
    "has": ("Return whether there are any {items}.", "any({test} for x in {name})"),
}
_VOCABULARY = "sun sing SEA level noon Apple r2d2 X-RAY walking tea co-op stone A1 wow Spring kayak e-mail b52 OK salad"
_KINDS: tuple[tuple[str, str, dict[str, tuple[str, str]], list[object]], ...] = (
    ("numbers", "int", _NUMBERS, [*range(-12, 16), 0, 0, 5, 9, 10]),
    ("words", "str", _WORDS, [*_VOCABULARY.split()]),
)
_LENGTHS = (0, 1, 1, 2, 3, 5, 8, 12, 20)


def template_files(name: str) -> dict[str, str]:
    """The text of each of the template's files, by name."""
    if name not in _GENERATED:
        raise InputError(f"there is no template {name!r}, only: {', '.join(_GENERATED)}, repo")
    shipped = (file for file in files(__package__).joinpath(name).iterdir() if file.is_file())
    return {file.name: file.read_text(encoding="utf-8") for file in shipped} | _GENERATED[name]()


def _code_tasks(chance: random.Random) -> Iterator[dict[str, object]]:
    """Each way to pick items from a list, with each thing to do with them."""
    for name, kind, picks, pool in _KINDS:
        for pick, (phrase, test) in picks.items():
            for use, (docstring, expression) in _USES.items():
                function, result = f"{use}_{pick}", expression.format(name=name, test=test)
                lists = [pool, *(chance.choices(pool, k=length) for length in _LENGTHS)]
                summary = docstring.format(items=f"{name} {phrase}")
                yield {
                    "id": function,
                    "group": pick,
                    "starter": f'def {function}({name}: list[{kind}]):\n    """{summary}"""',
                    "reference": f"    return {result}",
                    "tests": [f"assert {function}({one}) == {eval(result, {name: one})!r}" for one in lists],
                }
