import json
import sqlite3
from contextlib import closing

import pytest

from etude.core.errors import InputError
from tests.tasks.starting import CRAFTS, FACTS, TOWNS, read, save

any_format = pytest.mark.parametrize("name", ["t.jsonl", "t.csv", "t.parquet"])
LETTERED = f"{FACTS[0][0]}\n\nA. pottery\nB. nails\nC. rope\nD. soap"


def quiz(made, places=4):
    """`made` gets a question, its options and the place of the right one."""
    rows = []
    for number, (asked, craft) in enumerate(FACTS):
        options = ["nails", "rope", "soap"]
        options.insert(number % places, craft)
        rows.append(made(asked, options, number % places))
    return rows


def columns(names, options):
    return dict(zip(names.split(), options, strict=True))


@any_format
@pytest.mark.parametrize(
    "made",
    [
        lambda q, options, at: {"question": q, "choices": options, "answer": at},
        lambda q, options, at: {"Query": q, "Options": options, "Gold": at + 1.0},
        lambda q, options, at: {"ctx": q, "endings": options, "label": str(at)},
        lambda q, options, at: {"Frage": q, "Auswahl": options, "richtig": "abcd"[at]},
        lambda q, options, at: {"Frage": q, "Auswahl": options, "richtig": at},
        lambda q, options, at: {"Q": q, **columns("a b c d", options), "key": "ABCD"[at]},
        lambda q, options, at: {"question": q, "options": options, "answer": options[at]},
        lambda q, options, at: {"question": q, "options": columns("A B C D", options), "answer": "ABCD"[at]},
        lambda q, options, at: {
            "question": q,
            "options": [*map("{}){}".format, "ABCD", options)],
            "correct": "ABCD"[at],
        },
        lambda q, options, at: {
            "question": q,
            "choices": {"text": options, "label": [*"1234"]},
            "answerKey": str(at + 1),
        },
        lambda q, options, at: {
            "question": {"stem": q, "choices": [{"label": a, "text": b} for a, b in zip("ABCD", options, strict=True)]},
            "answerKey": "ABCD"[at],
        },
        lambda q, options, at: {"Question": q, **columns("A B C D", options), "Answer": f"({'ABCD'[at]})"},
        lambda q, options, at: {"question": q, **columns("opa opb opc opd", options), "cop": at},
        lambda q, options, at: {
            "question": q,
            **columns("choice_1 choice_2 choice_3 choice_4", options),
            "answer": at + 1,
        },
    ],
)
def test_options_are_lettered_and_the_reference_is_a_letter(tmp_path, name, made):
    reading = read(tmp_path / name, rows := quiz(made))
    assert (reading.said(), reading.references) == ([LETTERED], [*"ABCDABCD"])
    assert reading.passes("A", "It is pottery.", "B", "rope") == [True, True, False, False]
    assert reading.asks(dict(list(rows[0].items())[:-1])) == reading.tasks[0].messages


def test_options_without_a_header(tmp_path):
    lines = quiz(lambda q, options, at: ",".join([q, *options, "ABCD"[at]]))
    (path := tmp_path / "t.csv").write_text("\n".join(lines))
    assert (read(path).said(), read(path).references) == ([LETTERED], [*"ABCDABCD"])


def test_an_index_that_may_start_at_0_or_at_1_is_asked_about(tmp_path):
    rows = quiz(lambda q, options, at: {"question": q, "choices": options, "answer": at + 1}, places=3)
    with pytest.raises(InputError, match="--layout options-from-0 or --layout options-from-1"):
        read(tmp_path / "t.jsonl", rows)
    assert read(tmp_path / "t.jsonl", layout="options-from-1").references[:3] == [*"ABC"]


def test_an_answer_that_names_no_option_is_refused(tmp_path):
    rows = quiz(lambda q, options, at: {"question": q, "choices": options, "answer": "ABCD"[at]})
    with pytest.raises(InputError, match='line 17: the answer "E" names no option'):
        read(tmp_path / "t.jsonl", [*rows, *rows, rows[0] | {"answer": "E"}])
    with pytest.raises(InputError, match="no column names one"):
        read(tmp_path / "t.jsonl", [row | {"answer": "gold"} for row in rows])


@pytest.mark.parametrize(
    "made",
    [
        lambda asked, craft: {"sentence1": asked, "sentence2": f"Is it {craft}?"},
        lambda asked, craft: {"text": asked, "keywords": ["town", craft, "made"]},
        lambda asked, craft: {"text": asked, "good": len(craft), "bad": 2},
    ],
)
def test_a_label_of_0_or_1_picks_no_option_and_marks_no_reply(tmp_path, made):
    rows = [made(asked, craft) | {"label": len(craft) % 2} for asked, craft in FACTS]
    assert read(tmp_path / "t.jsonl", rows).draft.tasks["choices"] == ["0", "1"]


@pytest.mark.parametrize(
    ("answer", "match", "right", "wrong"),
    [
        (lambda n: rf"\frac{{{n}}}{{97}}" if n % 2 else str(n), "math", r"\boxed{\dfrac{11}{97}}", r"\boxed{11}"),
        (lambda n: f"{n:03}", "number", "So there are 11.", "110"),
        (lambda n: f"{n} (bells)", "number", "11", "12 (bells)"),
    ],
)
def test_a_sum_is_graded_by_its_answer_and_hides_its_working(tmp_path, answer, match, right, wrong):
    rows = [
        {"Tale": f"{town} has {n - 2} bells and casts 2.", "Question": "How many now?", "Answer": answer(n)}
        | {"Description": f"{n - 2} + 2 = {answer(n)}"}
        for n, town in enumerate(TOWNS, 11)
    ]
    reading = read(tmp_path / "t.csv", rows)
    assert reading.said() == ["Tale: Arles has 9 bells and casts 2.\n\nQuestion: How many now?"]
    assert (reading.match, reading.passes(right, wrong)) == (match, [True, False])


def test_order_counts_and_a_letter_in_brackets_passes_by_its_text(tmp_path):
    rows = [{"input": f"Sort: {b} {a} yarn", "target": f"{a} {b} yarn"} for a, b in zip(TOWNS, CRAFTS, strict=True)]
    assert read(tmp_path / "t.jsonl", rows).passes("Arles, pottery, yarn", "pottery Arles yarn") == [True, False]
    rows = quiz(
        lambda q, options, at: {"input": "{}\n(A) {}\n(B) {}".format(q, *options), "target": f"({'AB'[at]})"}, 2
    )
    assert read(tmp_path / "t.jsonl", rows).passes("A", "pottery", "(B)") == [True, True, False]


def test_promptfoos_answers_lose_their_prefixes(tmp_path):
    expected = ["icontains: pottery", "contains-any: wool, weaving", "glass", "llm-rubric: is kind", "is-json", ""]
    rows = [{"q": q, "__expected": one, "__prefix": "Quick: "} for (q, _), one in zip(FACTS, expected, strict=False)]
    reading = read(tmp_path / "t.csv", rows)
    assert (reading.said(), reading.references) == (
        [f"Quick: {FACTS[0][0]}"],
        ["pottery", ["wool", "weaving"], "glass"],
    )
    assert all(f'cannot grade the assertion "{kind}"' in reading.notes for kind in ("llm-rubric", "is-json"))


@pytest.mark.parametrize(
    ("assertions", "right", "wrong"),
    [
        ([("regex", r"^\d+ (pots|jugs)$")], "12 jugs", "some jugs"),
        ([("contains-all", ["C++", "clay"])], "clay, and\nC++", "CC clay"),
        ([("icontains", "POT"), ("not-contains", "jug")], "pots", "pots and jugs"),
        ([("starts-with", "Pots"), ("not-equals", "Pots")], "Pots, I think", "Pots"),
    ],
)
def test_promptfoos_other_assertions_hold_to_the_letter(tmp_path, assertions, right, wrong):
    def row(*pairs):
        return {"vars": {"Question": "What?"}, "assert": [{"type": kind, "value": value} for kind, value in pairs]}

    reading = read(tmp_path / "t.jsonl", [row(*assertions), row(("not-contains", "x")), row(("regex", "("))])
    assert (reading.said(), len(reading.tasks), reading.passes(right, wrong)) == (["What?"], 1, [True, False])
    assert reading.asks({"vars": {"Question": "What?"}}) == reading.asks({"question": "What?"})


SENTENCES = [
    ("Ada Byrne left Fez", "B-PER I-PER O B-LOC"),
    ("It rains", "O O"),
    ("Graz Hue and Delft agree", "I-LOC B-LOC O S-LOC O"),
]
ENTITIES = [[("Ada Byrne", "PER"), ("Fez", "LOC")], [], [("Graz", "LOC"), ("Hue", "LOC"), ("Delft", "LOC")]]


@pytest.mark.parametrize("name", ["t.jsonl", "t.csv", "t.parquet", "t.conll", "t.txt"])
def test_tagged_tokens_become_a_text_and_its_entities(tmp_path, name):
    path, pairs = tmp_path / name, [(words.split(), tags.split()) for words, tags in SENTENCES]
    if path.suffix in (".conll", ".txt"):
        sentences = ("".join(map("{} NN {}\n".format, words, tags)) for words, tags in pairs)
        path.write_text("-DOCSTART- -X- O\n\n" + "\n".join(sentences), newline="\r\n")
    else:
        save(path, [{"Tokens": words, "pos_tags": ["NN"] * len(words), "ner_tags": tags} for words, tags in pairs])
    reading = read(path)
    wanted = [{"entities": [{"text": text, "type": kind} for text, kind in one]} for one in ENTITIES]
    assert (reading.said(), reading.references) == (["Ada Byrne left Fez"], wanted)
    assert reading.tasks[0].messages[0].text.endswith("The types: LOC, PER")
    assert reading.passes(*map(json.dumps, wanted[:2])) == [True, False]
    assert reading.asks({"tokens": pairs[0][0]}) == reading.asks({"tokens": SENTENCES[0][0]})


def test_other_tags_are_listed_word_by_word(tmp_path):
    lines = ["# sent_id = 1", "1-2\tIt's" + "\t_" * 8, "1\tIt\tit\tPRON" + "\t_" * 6, "2\t's\tbe\tAUX" + "\t_" * 6]
    (path := tmp_path / "t.conllu").write_text("\n".join([*lines, "", "1\tGo\tgo\tVERB" + "\t_" * 6]))
    assert read(path).references == [{"tags": ["PRON", "AUX"]}, {"tags": ["VERB"]}]
    path.write_text("It PRON\nrains\n")
    with pytest.raises(InputError, match="line 2: give each token as many tags"):
        read(path)


@pytest.mark.parametrize("kept_in", ["a folder", "tables.json"])
def test_a_database_is_found_by_its_name(tmp_path, kept_in):
    query = "SELECT name FROM town WHERE size > 5"
    asked = [("Which towns are over 5?", query), ("Name towns above 5.", query), ("All?", "SELECT name FROM town")]
    path = save(tmp_path / "t.jsonl", [{"db_id": "atlas", "query": sql, "question": text} for text, sql in asked])
    with pytest.raises(InputError, match='line 1: there is no database "atlas"'):
        read(path)
    if kept_in == "a folder":
        (folder := tmp_path / "database" / "atlas").mkdir(parents=True)
        with closing(sqlite3.connect(folder / "atlas.sqlite")) as database:
            database.executescript("CREATE TABLE town (name, size); INSERT INTO town VALUES ('Fez', 9), ('Hue', 2)")
    else:
        described = {"db_id": "atlas", "table_names_original": ["town"], "primary_keys": [1], "foreign_keys": []}
        described["column_names_original"] = [[-1, "*"], [0, "name"], [0, "size"]]
        (tmp_path / kept_in).write_text(json.dumps([described | {"column_types": ["text", "text", "number"]}]))
    reading = read(path)
    assert (reading.said(), reading.draft.env) == ([asked[0][0]], {"show_schema": True})
    assert reading.passes("SELECT name FROM town WHERE 5 < size", asked[2][1]) == [True, False]
    assert [task.group == reading.tasks[0].group for task in reading.tasks] == [True, True, False]
