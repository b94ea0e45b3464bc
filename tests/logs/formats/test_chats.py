import json

import pytest

from etude.core.messages import Message, ToolCall
from etude.logs.conversation import INTERRUPTION
from tests.log_files import chat

ASK, DONE = {"role": "user", "content": "go"}, {"role": "assistant", "content": "done"}
FUNCTION = {"name": "f", "arguments": '{"x": 1}'}
PACKED = json.dumps({"name": "f", "arguments": {"x": 1}})
SPELLINGS = {
    "openai": {
        "messages": [
            ASK,
            {"role": "assistant", "content": None, "tool_calls": [{"id": "a", "function": FUNCTION}]},
            {"role": "tool", "tool_call_id": "a", "content": "2"},
        ],
        "response": {"choices": [{"message": DONE}]},
    },
    "older openai": {
        "traj": [ASK, {"role": "assistant", "function_call": FUNCTION}, {"role": "function", "content": 2}, DONE]
    },
    "typed parts": [
        ASK,
        {"role": "assistant", "content": [{"type": "tool_call", "value": PACKED}]},
        {"role": "tool", "content": [{"type": "text", "value": "2"}]},
        DONE,
    ],
    "anthropic": {
        "messages": [
            ASK,
            {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "f", "input": {"x": 1}}]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": "2"}]},
            DONE,
        ]
    },
    "sharegpt": {
        "conversations": [
            {"from": name, "value": value}
            for name, value in [("human", "go"), ("function_call", PACKED), ("observation", "2"), ("gpt", "done")]
        ]
    },
    "sharegpt with tags": {
        "conversations": [
            {"from": " User", "value": "go"},
            {"from": "GPT", "value": f"<tool_call>\n{PACKED}\n</tool_call>"},
            {"from": "human", "value": "<tool_response>2</tool_response>"},
            {"from": "gpt", "value": "done"},
        ]
    },
    "atif": {
        "schema_version": "ATIF-v1.7",
        "steps": [
            {"source": "agent", "message": "copied", "is_copied_context": True},
            {"source": "user", "message": "go"},
            {
                "source": "agent",
                "tool_calls": [{"tool_call_id": "a", "function_name": "f", "arguments": {"x": 1}}],
                "observation": {"results": [{"content": "2"}]},
            },
            {"source": "agent", "message": "done"},
        ],
    },
    "swe-agent": {
        "info": {},
        "history": [
            {"role": "user", "content": "another task", "is_demo": True},
            ASK,
            {"role": "assistant", "content": "", "tool_calls": [{"id": "a", "function": FUNCTION}]},
            {"role": "tool", "tool_call_ids": ["a"], "content": "2"},
            DONE,
        ],
    },
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_one_conversation_reads_the_same_in_every_format(read, spelling):
    [conversation] = read([SPELLINGS[spelling]] * 2)[1:]
    call_id = conversation.messages[1].tool_calls[0].id
    assert call_id
    assert conversation.messages == (
        Message("user", "go"),
        Message("assistant", tool_calls=(ToolCall(call_id, "f", '{"x":1}'),)),
        Message("tool", "2", call_id=call_id),
        Message("assistant", "done"),
    )


def test_a_role_map_makes_the_user_the_environment(said, tally):
    assert said([chat("$ ", "ls")], {"USER": "env"}) == [[("environment", "$ "), ("agent", "ls")]]
    assert tally.counts["human_turns"] == 0


def test_an_unknown_role_is_not_guessed(said, tally):
    log = [{"messages": [{"role": "patient", "content": "hi"}]}]
    assert said(log) == []
    assert list(tally.skipped) == ["openai: unknown role 'patient' (say who it is with --role)"]
    assert said(log, {"patient": "human"}) == [[("human", "hi")]]


def test_typed_text_beside_a_result_is_human(said):
    mixed = [{"type": "tool_result", "tool_use_id": "a", "content": "2"}, {"type": "text", "text": "stop"}]
    assert said([{"messages": [{"role": "user", "content": mixed}]}]) == [[("environment", "2"), ("human", "stop")]]


def test_broken_arguments_are_kept(read):
    broken = {"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": '{"q": '}}]}
    assert read([{"messages": [broken]}])[0].messages[0].tool_calls[0].parsed_arguments() == {"input": '{"q": '}


def test_mini_swe_agent_s_user_messages_are_results_unless_a_person_broke_in(said, tally):
    messages = chat("fix it", "```bash\nls\n```", "<returncode>0</returncode>", "no command", "Format error")[
        "messages"
    ]
    messages.append({"role": "user", "content": "not that", "extra": {"interrupt_type": "UserInterruption"}})
    [conversation] = said([{"trajectory_format": "mini-swe-agent-1.1", "messages": [*messages, {"role": "exit"}]}])
    assert [speaker for speaker, _ in conversation[:5]] == ["human", "agent", "environment", "agent", "environment"]
    assert conversation[5:] == [("environment", INTERRUPTION.text), ("human", "not that")]
    assert (tally.counts["tool_calls"], tally.counts["tool_results"]) == (1, 2)


def test_every_chat_of_a_telegram_account_is_read_and_flattened(said):
    def message(sender, text, hour=0):
        return {
            "type": "message",
            "from": sender,
            "from_id": f"user{sender}",
            "date_unixtime": str(hour * 3600),
            "text": text,
        }

    talk = [
        message("A", ["see ", {"type": "bold", "text": "this"}]),
        message("B", "ok"),
        message("A", "", 1),
        message("A", "later", 9),
    ]
    left = [{"type": "service", "actor": "A", "text": ""}, message("B", "news") | {"forwarded_from": "C"}]
    account = {"chats": {"list": [{"messages": talk}]}, "left_chats": {"list": [{"messages": left}]}}
    expected = [[("human", "see this"), ("agent", "ok")], [("human", "later")], [("human", "news")]]
    assert said([account], {"b": "agent"}) == said([account], {"userB": "agent"}) == expected


def test_direction_records_go_by_chat(said):
    rows = [("in", 1, "a"), ("in", 2, "x"), ("out", 1, "b")]
    log = [{"direction": way, "chat_id": chat_id, "from": "someone", "text": text} for way, chat_id, text in rows]
    assert said(log) == [[("human", "a"), ("agent", "b")], [("human", "x")]]


def test_a_file_of_bare_messages_is_one_conversation(said, tally):
    assert said([ASK, {"role": "narrator", "content": "?"}, DONE]) == [[("human", "go"), ("agent", "done")]]
    assert list(tally.places.values()) == [["log:2"]]


def test_bare_messages_go_by_the_conversation_that_they_name(said):
    records = [{"conversation_id": n % 2, "role": ("user", "assistant")[n // 2], "content": str(n)} for n in range(4)]
    assert said(records) == [[("human", "0"), ("agent", "2")], [("human", "1"), ("agent", "3")]]


def test_a_chat_log_without_times_is_cut_before_a_human_s_message(read):
    records = [{"direction": "out" if number % 3 else "in", "text": str(number)} for number in range(450)]
    assert [(one.messages[0].speaker, len(one.messages)) for one in read(records)] == [
        ("human", size) for size in (201, 201, 48)
    ]


@pytest.mark.parametrize("extra", [{"span_id": "1"}, {"type": "chat", "sessionId": "1"}, {"direction": "in"}])
def test_a_whole_conversation_may_carry_another_format_s_keys(said, extra):
    assert said([{"messages": [{"role": "user", "content": "a"}], **extra}]) == [[("human", "a")]]


def test_a_file_of_known_records_in_which_nobody_speaks_is_located(read, tally):
    assert read([{"span_id": "1", "name": "GET /health"}]) == []
    assert tally.places == {"otel: no messages": ["log"]}


def test_a_sender_is_found_however_the_accents_were_typed(said):
    records = [{"direction": "in", "from": "Zoe\u0308", "text": "a"}]
    assert said(records, {"zo\u00eb": "agent"}) == [[("agent", "a")]]


def test_a_part_without_its_text_is_empty_and_a_reward_of_nan_is_none(read):
    parts = [{"type": "text", "text": None}, {"type": "text"}, {"type": "text", "text": "Yes."}]
    [found] = read([{"messages": [{"role": "assistant", "content": parts}], "reward": float("nan")}])
    assert (found.messages[0].text, found.reward) == ("Yes.", None)


def test_a_fence_that_runs_into_empty_lines_is_no_command(read):
    history = [{"role": "user", "content": "Fix it."}, {"role": "assistant", "content": "```" + "\n" * 500_000}]
    assert read([{"history": history, "info": {}}])[0].text_actions == 0
