import json
import re

import pytest

from etude.export.usage import go_template
from tests.tiny import CHATML, tiny_tokenizer

DEFAULT_SYSTEM = "{{ 'Be \"kind\".\n' if messages[0].role != 'system' }}"
USER, ASSISTANT = "<|im_start|>user\n", "<|im_start|>assistant\n"


def test_the_template_has_what_the_chat_template_puts_between_messages():
    template = go_template(tiny_tokenizer(), DEFAULT_SYSTEM + CHATML)
    end = "<|im_end|>\n"
    texts = ["<|im_start|>system\n", end + USER, f'Be "kind".\n{USER}', end + ASSISTANT, end + USER, end + ASSISTANT]
    assert [json.loads(text) for text in re.findall(r'{{ (".*?") }}', template)] == texts
    assert "\n" not in template


@pytest.mark.parametrize(
    "jinja",
    [
        CHATML.replace("{{ m.role }}", "{{ m.role }} {{ loop.index }}"),
        CHATML.replace("in messages", "in messages if m.role != 'system'"),
        "{{ raise_exception('no system role') if messages[0].role == 'system' }}" + CHATML,
    ],
)
def test_no_template_is_better_than_a_wrong_one(jinja):
    assert go_template(tiny_tokenizer(), jinja) is None
