"""Every match finds the final answer in the same way. R stands for the right answer, and W for a wrong one."""

import pytest

KINDS = {
    "text": ("Valletta", "Nicosia"),
    "number": ("37", "73"),
    "math": (r"$\frac{3}{7}$", r"$\frac{2}{7}$"),
    "choice": ("refund", "exchange"),
    "json": ('{"seats": 2}', '{"seats": 5}'),
}
each_match = pytest.mark.parametrize("match", KINDS)


@pytest.fixture
def outcome(result):
    def graded(match, frame):
        right, wrong = KINDS[match]
        reply = frame.replace("<R>", right).replace("<W>", wrong)
        options = {"entailment": "none"} if match == "text" else {}
        return result(right, reply, ["refund", "exchange", "repair"], match=match, **options)

    return graded


@each_match
@pytest.mark.parametrize(
    "frame",
    [
        "<R>.",
        "**<R>**",
        "`<R>`",
        '"<R>"',
        "```\n<R>\n```",
        "Sure! <R>",
        "The answer is <R>.",
        "**Answer:** <R>",
        "## Final answer\n<R>",
        "Answer:\n\n<R>",
        "<answer><R></answer>",
        "I think it's <R>.",
        "I would say <R>.",
        "I'm not sure, but it is probably <R>.",
        "<think>It has to be <W>.</think>\n<R>",
        "Surely <W>.\n</think>\n<R>",
        "At first sight <W> fits.\n\nFinal answer: <R>",
        "One might take <W> here.\n<R>",
        "It is <R>, not <W>.",
        "It is not <W> but <R>.",
        "Not <W>. <R>.",
        "It was once <W>, but now it is <R>.",
        "The answer is <W>. Oh wait, I got that from the wrong line: <R>.",
        "It is <R> rather than <W>.",
        "<W> is wrong. <R> is correct.",
        "The answer is <W>. Wait, that's wrong. The answer is <R>.",
        "<W>. Actually, it's <R>.",
        "<W>... no, <R>.",
        "Answer: <W>\nCorrection: <R>",
        "The answer is <R>. Wait, let me check that again. Yes, it holds.",
        "The answer is <R>.\n\nI hope this helps!",
    ],
)
def test_a_right_answer_passes_in_any_form(outcome, match, frame):
    assert outcome(match, frame) == "pass"


@each_match
@pytest.mark.parametrize(
    "frame",
    [
        "not <R>",
        "It isn't <R>.",
        "It is definitely not <R>.",
        "It cannot be <R>.",
        "I don't think it is <R>.",
        "The answer is not <R>.",
        "<R> is wrong.",
        "<R> is not the answer.",
        "<R>? No.",
        "Anything but <R>.",
        "Hardly <R>.",
        "This has nothing to do with <R>.",
        "I cannot say whether it is <R>.",
        "Options: <R>; <W>",
        "Neither <W> nor <R>.",
        "It is <W>, not <R>.",
        "It is <W> rather than <R>.",
        "<R> or <W>",
        "<W> or <R>",
        "Either <W> or <R>.",
        "The answer is <R> or <W>.",
        "The answer is <R> (or possibly <W>).",
        "The answer is <R>. Or maybe <W>.",
        "Maybe <W>, maybe <R>.",
        "It could be <W>. It could also be <R>.",
        "**<R>** or **<W>**",
        "Answer: <W>, <R>",
        "<W>\n<R>",
        "Many would say <R>.\n\nAnswer: <W>",
        "The answer is <R>. Actually no, I take that back: <W>.",
        "<R>. Sorry, I meant <W>.",
        "The answer is <R>. Wait, it's <W>.",
        "The answer is <R>. No, that was a mistake.",
        "<think><R></think>\nI cannot tell.",
        "<think>It is <R>",
    ],
)
def test_to_mention_the_right_answer_is_not_to_give_it(outcome, match, frame):
    assert outcome(match, frame) in ("wrong", "format")


@pytest.mark.parametrize("match", ["text", "number", "choice"])
@pytest.mark.parametrize(
    ("frame", "expected"),
    [
        (r"Not <W>. So \boxed{<R>}", "pass"),
        (r"$\boxed{\text{<R>}}$", "pass"),
        ("\\boxed{<W>}\nOops, I misread it. The answer is <R>.", "pass"),
        ("\\boxed{<R>}\nNo, that was a mistake. My final answer is <W>.", "wrong"),
        (r"\boxed{<W>} or \boxed{<R>}", "format"),
        (r"\boxed{<R> or <W>}", "format"),
    ],
)
def test_boxes(outcome, match, frame, expected):
    assert outcome(match, frame) == expected


@pytest.mark.parametrize(
    ("match", "question", "reference", "reply"),
    [
        ("text", "Is Malta or Cyprus nearer to Sicily?", "Malta", "Is Malta or Cyprus nearer to Sicily?"),
        ("text", "The ship docks at Valletta today. Where does it dock?", "Valletta", None),
        ("number", "What is 36 divided by 6?", 6, None),
        ("choice", "Please give me a refund for this kettle", "refund", None),
    ],
)
def test_repeating_the_prompt_is_no_answer(result, match, question, reference, reply):
    assert result(reference, reply or question, ["refund", "repair"], question, match=match) == "format"
    assert result(reference, f"{question}\nAnswer: {reference}", ["refund", "repair"], question, match=match) == "pass"


def test_a_question_may_ask_for_what_is_wrong(result):
    asked = "Which of these is not a fruit?\nA. plum\nB. leek"
    assert result("B", "B is not a fruit.", ["A", "B"], asked, match="choice") == "pass"
    assert result("B", "B is not a fruit.", ["A", "B"], asked.replace("not ", ""), match="choice") == "format"


@pytest.mark.parametrize(
    "reference", ["tin or lead", "not guilty", "No, never", "Oops, I Did It Again", "Answer: none"]
)
def test_words_within_the_reference_are_not_the_replys_own(result, reference):
    assert result(reference, f"The answer is {reference}.", entailment="none") == "pass"
