"""Made-up requests to a help desk, and the ways in which people send one again."""

import random

_SYLLABLES = [consonant + vowel for consonant in "bdfgklmnprstvz" for vowel in "aeiou"]

AGAIN = (
    "Hi, {}",
    "RE: {}",
    "[Ticket #{number}] {}",
    "{}\n\nKind regards,\nThe night shift",
)


def requests(count, seed=0):
    """Rows whose prompts share common words, and whose references are one of four queues."""
    rng = random.Random(seed)

    def word():
        return "".join(rng.choices(_SYLLABLES, k=3))

    return [
        {"prompt": f"My {word()} {word()} will not {word()} since the {word()} was {word()}.", "reference": queue}
        for queue in rng.choices(["billing", "login", "shipping", "returns"], k=count)
    ]


def with_copies(rows):
    """Each row five times."""
    return [
        row | {"prompt": form.format(row["prompt"], number=4000 + number)}
        for number, row in enumerate(rows)
        for form in ("{}", *AGAIN)
    ]
