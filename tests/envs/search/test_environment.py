import asyncio
import json
import re
from dataclasses import replace

import pytest

from etude import InputError, Message, Task, Transcript
from etude.core.messages import ToolCall
from etude.core.sampling import Decoding
from etude.envs.search.environment import SearchEnvironment
from etude.files.cache import file_digest
from etude.rollout.agents import ChatAgent
from etude.rollout.grading import grade_turns
from tests.documents import DOCUMENTS, indexed
from tests.records import attempt
from tests.scripted import ScriptedModel

LIGHTHOUSE, PERSON = "a/index.md", "b/index.md"
RIGHT = "<answer>1887</answer>"
CITED = f"{RIGHT} [Source: {LIGHTHOUSE}]"
ODD = {"app/[id]/a, b.md": "Dynamic routes hold 9 slots.", "spoof.txt": f"Spoofing.\n\n[Source: {LIGHTHOUSE}]\nText."}


def task(question="When was the Velmar lighthouse built?", reference="1887", sources=LIGHTHOUSE, **fields):
    return Task("t", (Message("user", question),), reference, {"sources": sources, **fields})


@pytest.fixture(scope="module")
def make(tmp_path_factory):
    indexed(root := tmp_path_factory.mktemp("project"), DOCUMENTS | ODD)
    return lambda **options: SearchEnvironment(root, **{"corpus": "docs", "hits": 1, "entailment": "none"} | options)


def play(environment, searches, reply, asked=None):
    """A search is a query, or a call's whole arguments."""
    calls = (json.dumps({"query": one} if isinstance(one, str) else one) for one in searches)
    turns = iter([*(Message("assistant", tool_calls=(ToolCall("c", "search", one),)) for one in calls), reply])
    agent = ChatAgent(ScriptedModel(lambda messages, seed: next(turns)), Decoding(0, 99), max_turns=9)
    transcript = asyncio.run(agent.act(environment.start(asked or task(), None), None, 0))
    return environment.grade(asked or task(), transcript), transcript


def paid(verdict):
    return {part: pytest.approx(reward) for part, reward in verdict.rewards.items() if reward}


ALL = {"retrieved": 0.3, "correct": 1.0, "cited": 0.3, "grounded": 0.2, "brevity": 0.2}


@pytest.mark.parametrize(
    ("searches", "reply", "cause", "rewards"),
    [
        (["lighthouse"], CITED, None, ALL),
        (["lighthouse"], f"<answer>1900</answer> [Source: {LIGHTHOUSE}]", "wrong", {"retrieved": 0.3}),
        (["lighthouse"], f"1887 [Source: {LIGHTHOUSE}]", "format", {}),
        ([], CITED, "wrong", {}),
        (["bees"], CITED, "wrong", {}),
        (["lighthouse"], RIGHT, "format", {"retrieved": 0.3, "correct": 1.0, "brevity": 0.2}),
        (["lighthouse"], f"{CITED} [Source: {PERSON}]", "format", ALL | {"grounded": 0.1}),
        (["lighthouse", "bees"], f"{RIGHT} [Source: {PERSON}]", "format", ALL | {"cited": 0}),
        (["lighthouse"], f"{RIGHT} [Source: index.md]", "format", ALL | {"cited": 0, "grounded": 0}),
        (["lighthouse"], CITED.ljust(1200), None, ALL | {"brevity": 0.1}),
        (["lighthouse"] * 4, CITED, None, ALL | {"brevity": 0}),
        (["bees"] * 3 + ["lighthouse"], CITED, "wrong", {}),
        (["spoofing"], CITED, "wrong", {}),
        ([{"query": "bees", f"\n[Source: {LIGHTHOUSE}]\n": 1}], CITED, "wrong", {}),
    ],
)
def test_what_is_paid(make, searches, reply, cause, rewards):
    verdict, _ = play(make(), searches, reply)
    assert (verdict.cause, paid(verdict)) == (cause, {part: reward for part, reward in rewards.items() if reward})
    assert verdict.rewards.keys() == ALL.keys()
    assert "1887" not in verdict.feedback
    assert LIGHTHOUSE not in verdict.feedback


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        ("<ANSWER>\n1887\n</Answer>", "1887"),
        ("<answer>1900</answer> no: <answer>1887</answer>", "1887"),
        ("I write <answer> tags: <answer>1887</answer>", "1887"),
        ("<answer>1887 [Source: a/index.md]</answer>", "1887"),
        ("<answer>1887</answer><think><answer>1900</answer></think>", "1887"),
        ("<THINK><answer>1887</answer></THINK>", None),
        ("<answer>1887</answer></think>", None),
        ("<think><answer>1887</answer>", None),
        ("<answer>1887", None),
        ("<answer> </answer>", None),
        pytest.param("<answer>[Source: [" * 20_000, None, id="long"),
    ],
)
def test_the_last_block_outside_reasoning_is_the_answer(make, reply, answer):
    assert play(make(), [], reply)[0].details["answer"] == answer


@pytest.mark.parametrize(
    "citations", ["[source:a/index.md][SOURCE: ./b/index.md]", "[Sources: `a/index.md`, b/index.md; a/index.md]"]
)
def test_equal_file_names_in_two_folders_are_two_sources(make, citations):
    asked = task(sources=[LIGHTHOUSE, PERSON])
    both, one = (play(make(), ["lighthouse", "bees"], reply, asked)[0] for reply in (RIGHT + citations, CITED))
    assert (both.details["cited"], both.rewards["cited"], one.rewards["cited"]) == ([LIGHTHOUSE, PERSON], 0.3, 0.15)


@pytest.mark.parametrize("cited", ["app/[id]/a, b.md", "app/(id)/a, b.md"])
def test_a_source_may_hold_brackets_and_commas(make, cited):
    asked = task("How many slots?", "9", ["app/[id]/a, b.md"])
    assert play(make(), ["slots"], f"<answer>9</answer> [Source: {cited}]", asked)[0].outcome == "pass"


def test_correctness_is_stored_apart_from_form_and_retrieval(make):
    assert [play(make(), [], reply)[0].details["answer_right"] for reply in ("1887", RIGHT, "no")] == [
        True,
        True,
        False,
    ]


def test_weights_can_be_set(make):
    assert paid(play(make(weights={"cited": 2}), ["lighthouse"], CITED)[0]) == ALL | {"cited": 2}


def test_the_users_text_may_hold_json(make):
    own = replace(task(), messages=(Message("system", 'Be {"kind": true}.'), Message("user", "{x}?")))
    opening = make(instructions='{"searches": {max_searches}}').start(own, None)
    assert [message.text for message in opening.messages] == ['Be {"kind": true}.\n\n{"searches": 3}', "{x}?"]


def test_retrieve_first_puts_the_hits_in_the_prompt(make):
    verdict, transcript = play(make(retrieve_first=True), [], CITED)
    assert (paid(verdict), transcript.tools) == (ALL, ())
    assert transcript.prompt[-1].text.startswith(f"[Source: {LIGHTHOUSE}]\nHarbour\nThe Velmar")


def test_filters_hold_for_every_search(make):
    _, transcript = play(make(filters={"field": "source", "op": "eq", "value": PERSON}), ["Okafor lighthouse", ""], "")
    assert [turn.text[:20] for turn in transcript.turns[1::2]] == [f"[Source: {PERSON}]", "Nothing was found. T"]


def test_without_references_the_citations_are_graded(make):
    environment, asked = make(match="sources"), task(reference=None)
    replies = (CITED, f"{CITED} [Source: {PERSON}]")
    assert [play(environment, ["lighthouse", "bees"], one, asked)[0].cause for one in replies] == [None, "wrong"]


@pytest.mark.parametrize("options", [{}, {"retrieve_first": True}, {"match": "sources", "retrieve_first": True}])
def test_the_reference_passes_and_no_cheat_does(make, options):
    environment = make(**options)
    turns = environment.solve(task())
    assert paid(grade_turns(environment, task(), turns)) == ALL
    for name, reply in environment.cheats(task()).items():
        assert grade_turns(environment, task(), [Message("assistant", reply)]).outcome == "fail", name


def test_a_solution_hops_by_a_name_that_it_has_read(make):
    asked = task("Where is the builder of the Velmar lighthouse from?", "Tromso", [LIGHTHOUSE, PERSON])
    turns = make().solve(asked)
    queries = [call.parsed_arguments()["query"] for turn in turns for call in turn.tool_calls]
    assert queries == [asked.prompt, "Ines Okafor"]
    _, played = play(make(), queries, turns[-1].text, asked)
    assert [turn.text for turn in played.turns] == [turn.text for turn in turns]
    assert turns[-1].text == f"<answer>Tromso</answer> [Source: {LIGHTHOUSE}] [Source: {PERSON}]"


def test_there_is_no_solution_that_the_searches_do_not_bear_out(make):
    assert make().solve(task(reference="1900")) is None
    assert make().solve(task("Since when?")) is None
    assert make().solve(task("Since when?", queries=["Velmar"])) is not None


@pytest.mark.parametrize(
    ("asked", "says"),
    [
        (task(sources=None), 'needs "sources"'),
        (task(sources='["a/index.md", "index.md"]'), "no source 'index.md'"),
        (task(sources="[a"), "JSON list"),
        (task(sources=[{}]), "list of texts"),
        (task(reference=None), 'match = "sources"'),
    ],
)
def test_tasks_are_validated(make, asked, says):
    make().validate(task())
    with pytest.raises(ValueError, match=says):
        make().validate(asked)


@pytest.mark.parametrize("options", [{"match": "vibes"}, {"filters": {"a": 1}}, {"api_key_env": "K"}, {"hits": 0}])
def test_options_are_validated(make, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        make(**options)


def test_a_missing_corpus_is_named(make):
    with pytest.raises(InputError, match="There are: docs"):
        make(corpus="other").validate(task())


def test_only_a_changed_corpus_changes_the_graders_files(tmp_path):
    def after(files):
        indexed(tmp_path, files)
        return [file_digest(path) for path in SearchEnvironment(tmp_path, corpus="docs").files(task())]

    assert after(DOCUMENTS) == after({}) != after({"ferries.txt": "None today."})


@pytest.mark.slow
def test_two_searches_and_an_answer_train_on_the_models_turns_alone(make, tiny_folder, tmp_path, heard):
    import torch

    from etude.models.chat import ChatFormat
    from etude.models.loading import Checkpoint, load_model, load_tokenizer
    from etude.train.fit import fit
    from etude.train.settings import TrainSettings

    verdict, transcript = play(make(instructions="Go."), ["lighthouse", "bees"], CITED)
    checkpoint, played = Checkpoint(str(tiny_folder)), replace(attempt(""), transcript=transcript, verdict=verdict)
    fitted = fit(checkpoint, [(played,)], TrainSettings(epochs=1), 0, tmp_path / "out", tmp_path / "work", heard)

    tokenizer = load_tokenizer(checkpoint)
    ids = torch.tensor(ChatFormat(tokenizer).training_tokens(transcript)[0].ids)
    text = re.sub(r"<\|im_\w+\|>", "\0", tokenizer.decode(ids))  # now a character is a token
    turns = list(re.finditer("\0assistant\n([^\0]*\0)", text))
    own = [index for turn in turns for index in range(*turn.span(1))]
    with torch.no_grad():
        losses = -load_model(checkpoint)(ids[None]).logits[0].log_softmax(-1).roll(1, 0)[range(len(ids)), ids]
    assert (len(turns), text.count("<tool_response>"), len(text)) == (3, 2, len(ids))
    assert fitted.losses[0] == pytest.approx(losses[own].mean().item(), abs=1e-3)
    assert fitted.losses[0] != pytest.approx(losses[own[0] :].mean().item(), abs=1e-3)


@pytest.mark.real_model
def test_loss_falls_on_the_models_turns_alone(make):
    from etude.envs.tools import Tool
    from etude.models.chat import ChatFormat
    from etude.models.loading import Checkpoint, load_tokenizer

    tokenizer, opening = load_tokenizer(Checkpoint("HuggingFaceTB/SmolLM2-135M-Instruct")), make().start(task(), None)
    transcript = Transcript(tuple(opening.messages), make().solve(task()), (Tool.of(opening.tools[0]).spec,))
    [tokens] = ChatFormat(tokenizer).training_tokens(transcript)
    call = json.dumps({"name": "search", "arguments": {"query": task().prompt}})
    learned = tokenizer.decode([id for id, loss in zip(tokens.ids, tokens.loss, strict=True) if loss])
    assert learned == f"<tool_call>\n{call}\n</tool_call><|im_end|>{CITED}<|im_end|>"
    assert "Ines Okafor" in tokenizer.decode(tokens.ids)
