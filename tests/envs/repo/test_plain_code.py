import pytest

from etude.envs.repo.functions import from_plain_code

FILE = """from __future__ import annotations

RATE = 2

def size(
    items,
):
    raise NotImplementedError

class Cart:
    @property
    def total(self):
        raise NotImplementedError

    def rate(self):
        return RATE
"""


def module_after(*blocks, text=FILE):
    reply = "Here it is:\n" + "\nOr:\n".join(f"```python\n{block}\n```" for block in blocks)
    [write], names = from_plain_code(reply, {"cart.py": text}, ""), {}
    exec(write.text, names)
    return names


@pytest.mark.parametrize("text", [FILE, FILE.replace("\n", "\r\n")])
def test_one_function_takes_the_place_of_its_namesake_and_the_rest_stays(text):
    names = module_after(
        "def size(items):\n    return 0", "def size(items):\n    return len(items)", "x = 1", text=text
    )
    assert (names["size"]("abc"), names["Cart"]().rate()) == (3, 2)


@pytest.mark.parametrize(
    "block",
    [
        "    def total(self):\n        return 7",
        "@property\ndef total(self):\n  return 7",
        "import math\n\ndef total(self):\n    return math.isqrt(49)",
        "from __future__ import annotations\n\ndef total(self):\n    return 7",
    ],
)
def test_a_method_goes_into_its_class(block):
    cart = module_after(block)["Cart"]()
    assert (cart.total, cart.rate()) == (7, 2)


def test_a_block_with_every_definition_is_the_whole_file():
    assert module_after(FILE.replace("RATE = 2", "RATE = 3").strip())["Cart"]().rate() == 3


@pytest.mark.parametrize("block", ["x = 1", "def other(): ...", "def size(): ...\ndef rate(): ..."])
def test_code_with_no_clear_place_is_no_change(block):
    assert from_plain_code(f"```\n{block}\n```", {"cart.py": FILE}, "") == []


def test_a_name_that_the_file_has_twice_is_no_clear_place():
    assert from_plain_code("```\ndef rate(): ...\n```", {"cart.py": f"{FILE}\ndef rate(): ...\n"}, "") == []


@pytest.mark.parametrize(
    "reply",
    [
        "```python\n    if not items:\n        return 0\n    return len(items)\n```",
        "```\nn = len(items)\nreturn n\n```\nThen:\n```python\n>>> size('ab')\n2\n```",
        "```python\n\treturn len(items)\n```\nUse it so:\n```python\nprint(size([]))\n```",
        "```python\ndef count(): return len(items)\nreturn count()\n```",
        "return len(items)",
        "n = len(items)\n    return n",
        "if not items:\n        return 0\n    return len(items)",
        "if items:\n    return len(items)",
        "The body is:\n\n    return len(items)\n\nIt counts them.",
        "def size(items):\n    return len(items)",
        "Here you are.\n\nimport operator\n\ndef size(items):\n    return operator.length_hint(items)\n\nThat's it.",
        "```python\nreturn 0\n```\nOr, better:\n```python\nreturn len(items)\n```",
        "```python\nreturn len(items)\n```\nNever write this:\n```python\nreturn 0\n```",
        "```python\ndef size(items):\n    return len(items)\n```\nThe old line was:\n```python\nreturn 0\n```",
        "```python\ndef size(items):\n    return 0\n```\nCorrection:\n```python\nreturn len(items)\n```",
    ],
)
def test_a_body_or_a_bare_function_goes_where_the_request_says(reply):
    [write], names = from_plain_code(reply, {"cart.py": FILE, "other.py": "def idle(): pass"}, "Write `size`."), {}
    exec(write.text, names)
    assert (write.path, names["size"]("abc"), names["Cart"]().rate()) == ("cart.py", 3, 2)


@pytest.mark.parametrize(
    ("text", "asked", "filled"),
    [
        ("def a(): return 1\ndef b():\n  pass\n", "Finish it.", "def a(): return 1\ndef b():\n  x.go()\n"),
        ("def a():\n  return 1\ndef b(): pass\n", "Fix a().", "def a():\n  x.go()\ndef b(): pass\n"),
        ("def a(): return 1\ndef b(é): pass\n", "Write b with a.", "def a(): return 1\ndef b(é):\n    x.go()\n"),
        ("def b(): ...\nclass B:\n def b(s):\n  ...", "Write B.b.", "def b(): ...\nclass B:\n def b(s):\n  x.go()"),
        ("def a(): ...\ndef b(): ...", "Finish a.py.", None),
    ],
)
def test_a_body_is_for_the_function_that_is_named_or_lacks_one(text, asked, filled):
    writes = from_plain_code("```python\nx.go()\n```", {"a.py": text}, asked)
    assert [write.text for write in writes] == ([filled] if filled else [])
