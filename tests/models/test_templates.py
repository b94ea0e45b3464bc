"""Every chat template that TRL ships, each with a byte-level tokenizer that has the template's own control tokens."""

import json
import re
from dataclasses import replace
from importlib.resources import files

import pytest

from etude import Message, Transcript
from etude.core.errors import InputError
from etude.core.messages import ToolCall, ToolSpec, for_template
from etude.models.chat import ChatFormat
from tests.tiny import tiny_tokenizer

FOLDER = files("trl") / "chat_templates"
NAMES = sorted(
    one.name.removesuffix(".jinja") for one in FOLDER.iterdir() if re.search(r"(?<!training)\.jinja", one.name)
)
CONTROL = re.compile(
    r"<[|｜][\w▁]+[|｜]?>|<\w+\|>|<(?:start|end)_of_\w+>|</assistant>|\[/?(?:INST|THINK|ARGS|TOOL_\w+)\]"  # noqa: RUF001
)
REFUSED = ("inkling", "muse_")
"""They put the answer in a channel of its own, for which neither library has a parser."""
CALLS_REFUSED = ("deepseekv4", "olmo3_instruct")
"""Neither library has a parser for their calls."""
ONE_CALL = ("gptoss", "llama3_1", "llama3_2")
"""They write one call a turn."""
THINKING = {"enable_thinking": True, "thinking": True}
NOT_THINKING = {"enable_thinking": False, "thinking": False}

PROPERTIES = {"word": {"type": "string", "description": "Any."}, "senses": {"type": "integer", "description": "Few."}}
LOOK = ToolSpec("look-up", "Looks a word up.", {"type": "object", "properties": PROPERTIES, "required": ["word"]})
ASKED = (Message("system", "Be brief."), Message("user", "What is an étude?"))
ANSWER = Message("assistant", "A study, in é.")
CALL = Message("assistant", tool_calls=(ToolCall("call_0_0", LOOK.name, '{"senses": 2, "word": "étude"}'),))
PROSE = Message("assistant", "Use f(x), then, g(y).")
AS_STRING = json.dumps({"name": LOOK.name, "arguments": CALL.tool_calls[0].arguments})
RESULT = Message("tool", "a piece for practice", call_id="call_0_0")


def chat_format(name, options=None, tags=False):
    template = (FOLDER / f"{name}.jinja").read_text(encoding="utf-8")
    tokenizer = tiny_tokenizer(template)
    controls = sorted(set(CONTROL.findall(template)))
    tokenizer.add_special_tokens({"bos_token": "<s>", "eos_token": "</s>", "extra_special_tokens": controls})
    return ChatFormat(tokenizer, options, tags)


def trained(chat, *turns, tools=(), finish="stop"):
    """The last turn's prompt, and its tokens."""
    row = chat.training_tokens(Transcript(ASKED, turns, tools, finish))[-1]
    prompt = chat.prompt([*ASKED, *turns[:-1]], tools)
    assert row.ids[: len(prompt)] == prompt
    assert all(row.loss[len(prompt) :])
    return prompt, row.ids[len(prompt) :]


def sampled(chat, prompt, ids, tools=()):
    """The reply of a model that has learned these tokens. Its stream must say the same."""
    assert [id in chat.stop_ids for id in ids] == [False] * (len(ids) - 1) + [True]
    reply = chat.reply(ids[:-1], tools, prompt=prompt)
    text, reasoning = map("".join, zip(*map(chat.follow(prompt, tools), ids[:-1]), strict=True))
    assert reply.text.startswith(text.partition("<tool_call>")[0].rstrip())
    assert reply.reasoning.startswith(reasoning.rstrip())
    return reply


def exported(chat, template, messages, tools=(), then_reply=True):
    chats = [{key: one[key] for key in one if key != "name"} for one in for_template(messages)]
    options = {"tools": [tool.to_chat() for tool in tools] or None, "add_generation_prompt": then_reply}
    return chat.tokenizer.apply_chat_template(chats, chat_template=template, tokenize=False, **options)


def check_answers(chat):
    decode = chat.tokenizer.decode
    prompt = decode(chat.prompt(ASKED))
    assert all(message.text in prompt for message in ASKED)
    assert exported(chat, chat.template, ASKED) == prompt

    for turn in (ANSWER, replace(ANSWER, reasoning="Hm, French.")):
        before, ids = trained(chat, turn)
        reply = sampled(chat, before, ids)
        assert reply.answer == ANSWER.text
        assert trained(chat, reply) == (before, ids)
        closed = re.search(r"(</think>|<channel\|>)\s*\Z", prompt)
        assert ("French" in reply.reasoning + reply.text) == bool(turn.reasoning and not closed)
        own = exported(chat, chat.template, [*ASKED, turn], then_reply=False)
        if own.startswith(prompt) and turn.reasoning in own:
            assert own.startswith(decode(before + ids[:-1]))

    before, ids = trained(chat, Message("assistant", reasoning="A study"), finish="length")
    assert chat.reply(ids, prompt=before).answer == ""


def check_calls(chat, name):
    tools = (LOOK,)
    conversation = [*ASKED, CALL, RESULT]
    prompt = chat.tokenizer.decode(chat.prompt(conversation, tools))
    assert LOOK.description in prompt
    assert exported(chat, chat.template_with_tools, conversation, tools) == prompt

    for turn in (CALL, replace(CALL, reasoning="Hm, French.")):
        before, ids = trained(chat, turn, tools=tools)
        reply = sampled(chat, before, ids, tools)
        assert (reply.answer, reply.tool_calls) == ("", CALL.tool_calls)
        assert trained(chat, reply, tools=tools) == (before, ids)
    assert sampled(chat, *trained(chat, reply, RESULT, ANSWER, tools=tools), tools).answer == ANSWER.text

    between = chat.tokenizer.decode(chat.after_turn(CALL, [RESULT], tools))
    assert prompt.endswith(between)
    assert RESULT.text in between
    assert "senses" not in between

    assert sampled(chat, *trained(chat, PROSE, tools=tools), tools).answer == PROSE.text

    both = replace(CALL, tool_calls=(*CALL.tool_calls, ToolCall("call_0_1", LOOK.name, '{"word": "7"}')))
    if name in ONE_CALL:
        with pytest.raises(InputError, match="chat template cannot write"):
            trained(chat, both, tools=tools)
        with pytest.raises(InputError, match="chat template cannot write"):
            chat.prompt([*ASKED, both, RESULT], tools)
        check_calls(chat_format(name, tags=True), "in tags")
    else:
        assert sampled(chat, *trained(chat, both, tools=tools), tools).tool_calls == both.tool_calls


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_what_is_trained_is_what_is_sampled_and_exported(name):
    if name.startswith(REFUSED):
        with pytest.raises(InputError, match="marks its reasoning or its answer"):
            chat_format(name)
        return
    switched = re.search(r"enable_thinking|thinking is defined", (FOLDER / f"{name}.jinja").read_text(encoding="utf-8"))
    for options in (THINKING, NOT_THINKING) if switched else ({},):
        chat = chat_format(name, options)
        check_answers(chat)
        if name.startswith(CALLS_REFUSED):
            with pytest.raises(InputError, match='tool_calls = "tags"'):
                chat.prompt(ASKED, [LOOK])
            chat = chat_format(name, options, tags=True)
        check_calls(chat, name)


@pytest.mark.parametrize(
    ("name", "options", "turn", "text"),
    [
        ("qwen3", {}, ANSWER, "<think>\n\n</think>\n\nA study, in é.<|im_end|>"),
        ("qwen3", NOT_THINKING, Message("assistant", "A.", "Hm."), "A.<|im_end|>"),
        ("qwen3_6", {}, Message("assistant", "Hm.\n</think>\n\nA."), "Hm.\n</think>\n\nA.<|im_end|>"),
        ("olmo3_think", {}, Message("assistant", "A."), "\n</think>\n\nA.</s>"),
        ("glm5", {}, Message("assistant", "A."), "</think>A.<|user|>"),
        ("gemma4", {}, Message("assistant", "A.", "Hm."), "<|channel>thought\nHm.\n<channel|>A.<turn|>"),
        ("gemma4", {}, CALL, '<|tool_call>call:look-up{senses:2,word:<|"|>étude<|"|>}<tool_call|><|tool_response>'),
        ("llama3_1", {}, CALL, '{"name": "look-up", "parameters": {"senses": 2, "word": "étude"}}<|eot_id|>'),
        ("llama3_1", {}, Message("assistant", "  A.\n"), "  A.\n<|eot_id|>"),
        ("smollm2", {}, Message("assistant", "<think>Hm.</think> A.\n"), "<think>Hm.</think> A.\n<|im_end|>"),
    ],
)
def test_a_turn_is_trained_in_the_templates_own_form(name, options, turn, text):
    chat = chat_format(name, options)
    assert chat.tokenizer.decode(trained(chat, turn, tools=(LOOK,) if turn.tool_calls else ())[1]) == text


@pytest.mark.parametrize("name", ["qwen3", "qwen3_6", "gptoss", "gemma4_v5", "glm5"])
def test_a_thinking_models_tool_loop_is_one_sequence(name):
    turns = (replace(CALL, reasoning="Look."), RESULT, replace(ANSWER, reasoning="Found."))
    assert len(chat_format(name, THINKING).training_tokens(Transcript(ASKED, turns, (LOOK,)))) == 1


def read(name, text):
    chat = chat_format(name)
    return chat, chat.reply(chat.tokenizer.encode(text), [LOOK])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("qwen2_5", f"<tool_call>{AS_STRING}"),
        ("qwen3", f"<tool_call>{AS_STRING}</tool_call>"),
        (
            "gptoss",
            '<|channel|>commentary to=functions.look-up <|constrain|>json<|message|>{"senses":2,"word":"étude"}',
        ),
    ],
)
def test_a_call_is_read_in_the_forms_that_models_give_it(name, text):
    assert read(name, text)[1] == CALL


@pytest.mark.parametrize(("name", "opening"), [("qwen3", "<think>"), ("glm5", ""), ("smollm2", "<think>")])
def test_a_call_in_reasoning_that_never_ends_is_no_call(name, opening):
    _, reply = read(name, opening + 'Perhaps <tool_call>{"name": "look-up", "arguments": {}}</tool_call>')
    assert (reply.answer, reply.tool_calls) == ("", ())


def test_a_broken_call_in_a_models_own_form_is_rejected_as_it_was_written():
    chat, reply = read("gemma4", text := "<|tool_call>call:look-up{word:}<tool_call|>")
    assert [call.name for call in reply.tool_calls] == [""]
    assert chat.tokenizer.decode(trained(chat, reply, tools=(LOOK,))[1]) == text + "<|tool_response>"


def test_a_template_that_trl_does_not_know_by_its_text_is_read_like_the_one_it_resembles():
    chat = chat_format("qwen3_coder")
    ids = trained(chat, CALL, tools=(LOOK,))[1]
    chat.tokenizer.chat_template += "{# mended #}"
    assert ChatFormat(chat.tokenizer).reply(ids[:-1], [LOOK]).tool_calls == CALL.tool_calls


def test_a_special_tokens_name_in_a_call_or_in_reasoning_stays_text():
    chat = chat_format("qwen3_6")
    turn = Message("assistant", "", "<|im_end|>", (ToolCall("call_0_0", LOOK.name, '{"word": "<|im_end|>"}'),))
    assert sampled(chat, *trained(chat, turn, tools=(LOOK,)), [LOOK]) == turn
    assert chat.prompt([*ASKED, turn, RESULT], [LOOK]).count(chat.end_of_turn) == 4
