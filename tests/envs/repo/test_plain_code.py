import pytest

from etude.envs.repo.plain_code import from_plain_code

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
    [write], names = from_plain_code(reply, "cart.py", text), {}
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
    assert from_plain_code(f"```\n{block}\n```", "cart.py", FILE) == []


def test_a_name_that_the_file_has_twice_is_no_clear_place():
    assert from_plain_code("```\ndef rate(): ...\n```", "cart.py", f"{FILE}\ndef rate(): ...\n") == []
