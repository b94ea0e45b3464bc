import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from etude.clean.redact import Redactor
from etude.core.messages import Message, ToolCall
from tests.made_up_secrets import made_up_secrets

SECRETS = made_up_secrets(random.Random(0))
PLACES = ["{}", "see {}.", "x = call('{}')", "first\n{}\nlast", "鍵は{}です", "\t({}),"]


@pytest.mark.parametrize(("kind", "text", "secret"), SECRETS, ids=[kind for kind, *_ in SECRETS])
def test_a_secret_goes_from_text_reasoning_and_arguments(kind, text, secret):
    redactor = Redactor()
    for place in PLACES:
        said = place.format(text)
        call = ToolCall("1", "run", json.dumps({"command": said, "nested": json.dumps([said])}))
        [reply] = redactor.messages([Message("assistant", said, said, (call,))])
        arguments = json.loads(reply.tool_calls[0].arguments)
        for cleaned in (reply.text, reply.reasoning, arguments["command"], *json.loads(arguments["nested"])):
            assert f"<{kind}>" in cleaned
            assert not any(secret[start : start + 6] in cleaned for start in range(len(secret) - 5))
    assert redactor.counts == {kind: 4 * len(PLACES)}


@pytest.mark.parametrize(
    "text",
    [
        "token = tokenizer.encode(text)",
        "password = get_password(user1)",
        'password = input("Password: ").strip()',
        "api_key: ${OPENAI_API_KEY}",
        "api_key = os.environ['KEY']",
        "max_tokens=100000, eos_token='<|im_end|>'",
        "the password is incorrect",
        "use --password instead, or docker run -u 1000:1000",
        '{"key": "reports/2024/Summary-Final.pdf", "cache_key": "0f8fad5bd9cb469fa16570867728950e"}',
        "a task-oriented-dialogue-system-for-booking",
        "git@example.com:org/repo.git, icon@2x.png, lodash@4.17.21",
        "src/pages/home/index.tsx and https://example.com/home/about",
        "Bearer authentication is described below",
        "0f8fad5b-d9cb-469f-a165-70867728950e",
    ],
)
def test_ordinary_text_stays(text):
    redactor = Redactor()
    assert redactor.text(text) == text
    assert not redactor.counts


@pytest.mark.parametrize(
    ("text", "cleaned"),
    [
        ("/home/mira/src/app.py", "/home/<user>/src/app.py"),
        ("cd /Users/mira.k.", "cd /Users/<user>."),
        (r"C:\Users\nina\file", r"C:\Users\<user>\file"),
        (r"c:\users\Nina Berg\Desktop", r"c:\users\<user>\Desktop"),
        ("an jörg@müller.example", "an <email>"),
        ("/mnt/c/Users/José/x", "/mnt/c/Users/<user>/x"),
        ("projects/-Users-mira-shop/1.jsonl", "projects/-Users-<user>-shop/1.jsonl"),
        ("Write to a.b+c@mail.example.org.", "Write to <email>."),
        ("?password=abc123xyz&page=2&api_key=k3y4k3y4k3y4k3y4", "?password=<password>&page=2&api_key=<password>"),
    ],
)
def test_what_stands_around_a_find_stays(text, cleaned):
    assert Redactor().text(text) == cleaned
    assert Redactor().text(cleaned) == cleaned


def test_ids_collapse_on_request():
    text = f"job 0F8FAD5B-d9cb-469f-a165-70867728950e at {'a1' * 20}, short a1b2c3d, number {'7' * 40}"
    assert Redactor(ids=True).text(text) == f"job <id> at <id>, short a1b2c3d, number {'7' * 40}"


def test_messages_keep_their_order_speakers_and_ids():
    messages = [
        Message("user", "a\0b /home/mira", speaker="environment"),
        Message("assistant", "", "", (ToolCall("1", "a", "{}"), ToolCall("2", "b", '{"p": "/home/mira"}'))),
        Message("tool", "fine", call_id="2"),
    ]
    assert Redactor().messages(messages) == (
        Message("user", "a\0b /home/<user>", speaker="environment"),
        Message("assistant", "", "", (ToolCall("1", "a", "{}"), ToolCall("2", "b", '{"p": "/home/<user>"}'))),
        messages[2],
    )


def test_a_long_chain_of_assignments_ends():
    assert len(Redactor().text("token=" * 10_000)) < 300


PIECES = ["password", "token", ":", "=", " ", '"', "'", "\\", "\n", "\v", "é", "a1b2c3d4", "@", "x.org", "/home/"]
PIECES += ["\\Users", "C:", "://", "}", ",", "Bearer ", "ab12" * 8, "]", "KEY=", "--", "Cookie: a="]


@pytest.mark.slow
@settings(max_examples=400, derandomize=True, database=None, deadline=None)
@given(st.lists(st.lists(st.sampled_from(PIECES), max_size=9).map("".join), min_size=2, max_size=2), st.booleans())
def test_json_stays_json(texts, escape):
    redactor = Redactor(ids=True)
    written = json.dumps({"a": [[[texts[0]]]], texts[1]: -1234567, "z": texts[1]}, ensure_ascii=escape, separators=",:")
    assert len(json.loads(redactor.text(written))) == 3
    assert "secret" not in redactor.counts


SETTINGS = st.recursive(
    st.sampled_from([None, True, 7, 12345, -12345678901234, 1.25e-30, 0.123456789012]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["password", "token", "KEY"]), inner),
    max_leaves=6,
)


@pytest.mark.slow
@settings(max_examples=200, derandomize=True, database=None, deadline=None)
@given(st.lists(st.dictionaries(st.sampled_from(["password", "token", "KEY"]), SETTINGS), min_size=2, max_size=2))
def test_json_without_a_text_in_it_stays_as_it_is(value):
    for written in (json.dumps(value), json.dumps(value, separators=",:")):
        assert Redactor().text(written) == written
