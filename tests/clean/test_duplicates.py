# ruff: noqa: RUF001
import random

import pytest

from etude.clean.duplicates import Fingerprints, NearIndex, shingles, sketch
from etude.core.messages import Message, ToolCall

LONG = " ".join(f"word{number}" for number in range(100))

WORDS = [f"w{number}" for number in range(5000)]
QUESTION = "How do I change the delivery address of an order that has shipped?"
CHINESE = "请问我怎样才能修改已经发货的订单的收货地址呢？我昨天刚刚搬了新家。"
THAI = "ฉันจะเปลี่ยนที่อยู่จัดส่งของคำสั่งซื้อที่ส่งออกไปแล้วได้อย่างไร"


def chat(*texts):
    return [Message("assistant" if number % 2 else "user", text) for number, text in enumerate(texts)]


def duplicates(*conversations, near=0.8, rewards=None, settled=0):
    fingerprints = Fingerprints(near)
    for messages, reward in zip(conversations, rewards or [None] * len(conversations), strict=True):
        fingerprints.add(messages, reward)
    return fingerprints.duplicates(settled)


def test_the_first_copy_and_the_longest_continuation_are_kept():
    found = duplicates(chat("a", "b"), chat("a", "b", "c", "d"), chat("a ", "b", "c", "d\n"), chat("a", "x"))
    assert found == ["prefix", None, "exact", None]


def test_a_reply_that_was_still_being_written_is_a_prefix_and_call_ids_do_not_count():
    def calling(*ids):
        return [
            Message("user", "a"),
            Message("assistant", "b", tool_calls=tuple(ToolCall(id, "f", "{}") for id in ids)),
        ]

    assert duplicates(calling(), calling("1"), calling("2")) == ["prefix", None, "exact"]


def test_near_duplicates_give_way_to_the_longest_unless_they_are_kept():
    pair = chat("q", LONG), chat("q", f"{LONG} more")
    assert duplicates(*pair) == ["near", None]
    assert duplicates(*pair, near=None) == [None, None]
    assert duplicates(*pair, settled=1) == [None, "near"]


def test_a_shared_system_text_or_tool_output_makes_no_duplicates():
    shared = [Message("system", LONG), Message("tool", LONG)]
    assert duplicates([*shared, *chat("a", "b")], [*shared, *chat("c", "d")]) == [None, None]


def test_a_pass_never_stands_in_for_a_fail_and_a_reward_wins_over_none():
    one, other = chat("q", LONG), chat("q", f"{LONG} more")
    assert duplicates(one, other, one, rewards=[1.0, 0.0, None]) == [None, None, "prefix"]


def test_a_second_search_keeps_nothing_more():
    rng = random.Random(0)
    borderline = [chat("q", f"{LONG} " + " ".join(rng.choices("abcdefghijklmnopqrst", k=25))) for _ in range(400)]
    kept = [one for one, duplicate in zip(borderline, duplicates(*borderline), strict=True) if not duplicate]
    assert 1 < len(kept) < 400
    assert all(duplicates(*reversed(kept), *borderline, settled=len(kept))[len(kept) :])


def originals_of(texts):
    index = NearIndex()
    for number, sketched in enumerate(map(sketch, texts)):
        if not (match := index.find(sketched)):
            index.add(number, sketched)
        yield match and match.key


def repeats(first, second):
    return list(originals_of([first, second])) == [None, 0]


def edited(words, share, rng):
    return [rng.choice(WORDS) if rng.random() < share else word for word in words]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (QUESTION, "how do i change the  delivery address of an order that has shipped"),
        (QUESTION, f"{QUESTION} Thanks!"),
        ("What's the caf\u00e9's address?", "What\u2019s the CAFE\u0301\u2019s address"),
        (CHINESE, CHINESE.replace("呢？", "?")),
        (THAI, THAI + "คะ"),
        ("a lone \udcb2 surrogate", "A lone \udcb2 surrogate."),
    ],
)
def test_small_changes_are_near_duplicates(first, second):
    assert repeats(first, second)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("What is the capital of France?", "What is the capital of Spain?"),
        ("What is 12 + 7?", "What is 12 * 7?"),
        ("Convert miles to kilometres", "Convert kilometres to miles"),
        (CHINESE, "请问我怎样才能申请退款呢？我昨天收到的商品坏了。"),
        (THAI, "ฉันจะขอคืนเงินสำหรับสินค้าที่เสียหายได้อย่างไร"),
        (QUESTION, ""),
    ],
)
def test_other_questions_are_not(first, second):
    assert not repeats(first, second)


@pytest.mark.parametrize("length", [12, 100, 3000])
def test_similarity_estimates_the_share_of_common_shingles(length):
    rng, errors = random.Random(0), []
    for _ in range(30):
        words = rng.choices(WORDS, k=length)
        first, second = " ".join(words), " ".join(edited(words, 0.08, rng))
        index = NearIndex(threshold=0)
        index.add("first", first)
        ours, theirs = set(shingles(first)), set(shingles(second))
        errors.append(index.find(second).similarity - len(ours & theirs) / len(ours | theirs))
    assert abs(sum(errors) / len(errors)) < 0.02
    assert max(map(abs, errors)) < 0.13


def test_copies_are_found_among_thousands_of_texts_from_one_template():
    rng = random.Random(0)
    template = rng.choices(WORDS, k=60)
    originals = [template + rng.choices(WORDS, k=30) for _ in range(2500)]
    copies = [[*words[:70], "changed", *words[71:]] for words in originals]
    found = list(originals_of(map(" ".join, originals + copies)))
    assert found[:2500] == [None] * 2500
    assert sum(key == number for number, key in enumerate(found[2500:])) >= 2490


def test_find_takes_a_sketch_names_the_closest_text_and_remembers_nothing():
    index = NearIndex(threshold=0.6)
    assert index.find(QUESTION) is None
    assert index.find(QUESTION) is None
    index.add("close", sketch(QUESTION))
    index.add("further", f"Hello there. {QUESTION} Thanks!")
    match = index.find(sketch(QUESTION.upper()))
    assert (match.key, match.similarity) == ("close", 1)
