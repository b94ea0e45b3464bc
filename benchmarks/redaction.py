"""Made-up secrets planted in the public samples' messages, and what redaction takes out of text with none planted."""

import json
import random
from collections import Counter

from benchmarks.logs import DATA, abstracts
from etude.clean.redact import Redactor
from etude.logs.conversation import Roles
from etude.logs.records import Piece, read_piece
from etude.logs.settings import find_files
from etude.logs.summary import Tally
from tests.made_up_secrets import made_up_secrets

DRAWS = 100
TELLING = 6
"""A secret has leaked if so many of its characters in a row are left."""


def sample_texts():
    return [
        text
        for path in find_files([DATA / "logs"])
        for conversation in read_piece(Piece(path, 0), path.name, Roles({}), Tally())
        for message in conversation.messages
        for text in (message.text, message.reasoning, *(call.arguments for call in message.tool_calls))
        if text
    ]


def plant(texts):
    rng, planted, leaked = random.Random(0), Counter(), Counter()
    for kind, text, secret in (one for _ in range(DRAWS) for one in made_up_secrets(rng)):
        words = rng.choice(texts).split(" ")
        words.insert(rng.randint(0, len(words)), text)
        cleaned = Redactor().text(" ".join(words))
        planted[kind] += 1
        leaked[kind] += any(secret[at : at + TELLING] in cleaned for at in range(len(secret) - TELLING + 1))
    print(f"planted {planted.total()} secrets of {len(planted)} kinds; leaked: {dict(+leaked)}")


def show_finds(name, texts):
    """The words that changed are printed, since only a reader can say which finds are false."""
    redactor, changed = Redactor(), Counter()
    for text in texts:
        changed += Counter(text.split()) - Counter(redactor.text(text).split())
    print(f"{name}: {sum(len(text.encode()) for text in texts) / 1e6:.2f} MB, {dict(redactor.counts)}")
    for word, count in changed.most_common():
        print(f"  {count} x {word[:120]}")


def main():
    texts = sample_texts()
    plant(texts)
    show_finds("log samples", texts)
    show_finds("SciFact", abstracts())
    with (DATA / "mbpp/mbpp.jsonl").open("rb") as lines:
        show_finds("MBPP", [text for row in map(json.loads, lines) for text in (row["code"], *row["test_list"])])


if __name__ == "__main__":
    main()
