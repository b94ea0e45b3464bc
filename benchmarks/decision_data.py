"""Labelled questions made from public data, which `ETUDE_DATA` must hold: Banking77 and XQuAD's English part."""

import csv
import json
import os
import random
from dataclasses import dataclass
from pathlib import Path

from etude.decide.labelled import Labelled
from etude.decide.questions import Choice, Noul, Score

INTENT = "What is the customer asking about?"
RELEVANCE = [
    "The text is about something else",
    "The text is related but lacks the answer",
    "The text gives the answer",
]


@dataclass(frozen=True)
class Passage:
    title: str
    text: str
    answers: dict[str, str]
    """By question."""


def banking(split: str) -> list[tuple[str, str]]:
    with Path(os.environ["ETUDE_DATA"], "banking77", f"{split}.csv").open(encoding="utf-8", newline="") as file:
        return [(row["text"].strip(), row["category"]) for row in csv.DictReader(file)]


def passages() -> list[Passage]:
    articles = json.loads(Path(os.environ["ETUDE_DATA"], "xquad", "xquad.en.json").read_bytes())["data"]
    return [
        Passage(
            article["title"].replace("_", " "),
            paragraph["context"],
            {one["question"]: one["answers"][0]["text"] for one in paragraph["qas"]},
        )
        for article in articles
        for paragraph in article["paragraphs"]
    ]


def four_intents(split: str, count: int | None = None) -> list[Labelled]:
    """The true intent among three random others, under the data's own names."""
    rows, chance = banking(split), random.Random(0)
    intents = sorted({intent for _, intent in rows})
    labelled = []
    for text, intent in chance.sample(rows, count) if count else rows:
        options = chance.sample([intent, *chance.sample([one for one in intents if one != intent], 3)], 4)
        labelled.append(Labelled(text, Choice(instructions=INTENT, criteria=dict.fromkeys(options)), intent))
    return labelled


def passage_choices(count: int) -> list[Labelled]:
    """The answer to a question, among those to three others on the same passage."""
    chance, labelled = random.Random(1), []
    for passage in chance.sample(_rich(), count):
        question, answer = chance.choice(list(passage.answers.items()))
        others = chance.sample(sorted(set(passage.answers.values()) - {answer}), 3)
        criteria = dict.fromkeys(chance.sample([answer, *others], 4))
        labelled.append(Labelled(passage.text, Choice(instructions=question, criteria=criteria), answer))
    return labelled


def passage_nouls(count: int) -> list[Labelled]:
    """Half ask whether an answer is right, and half what the passage is about. Half of each are true."""
    chance, labelled, titles = random.Random(2), [], sorted({passage.title for passage in passages()})
    for number, passage in enumerate(chance.sample(_rich(), count)):
        true = number % 2 == 0
        question, answer = chance.choice(list(passage.answers.items()))
        if number % 4 < 2:
            shown = answer if true else chance.choice(sorted(set(passage.answers.values()) - {answer}))
            text = f'Is "{shown}" the answer to the question "{question}"?'
        else:
            shown = passage.title if true else chance.choice([title for title in titles if title != passage.title])
            text = f"Is this text about {shown}?"
        labelled.append(Labelled(passage.text, Noul(instructions=text), str(true).lower()))
    return labelled


def passage_scores(count: int) -> list[Labelled]:
    """The question comes from another article, from another passage of the article, or from the passage."""
    chance, labelled, every = random.Random(3), [], passages()
    for number, passage in enumerate(chance.sample(every, count)):
        level = number % 3
        sources = [one for one in every if (one.title == passage.title) + (one == passage) == level]
        text = f'How well does the text answer the question "{chance.choice(list(chance.choice(sources).answers))}"?'
        labelled.append(Labelled(passage.text, Score(instructions=text, criteria=RELEVANCE), str(level)))
    return labelled


def _rich() -> list[Passage]:
    return [passage for passage in passages() if len(set(passage.answers.values())) >= 4]
