"""Etude's near-duplicate removal against datasketch's, on SciFact's abstracts with planted copies.

A copy has one word in fifty replaced, dropped or doubled. Both sides start from the text, and use the same shingles,
128 hashes and a threshold of 0.8. datasketch shares its permutations and takes each text in one batch, its fast way.
"""

import random
import time

from datasketch import MinHash, MinHashLSH

from benchmarks.logs import abstracts
from etude.clean.duplicates import Fingerprints, shingles
from etude.core.messages import Message

COPIES = 1000


def edited(text, rng):
    words = text.split()
    for _ in range(max(1, round(len(words) / 50))):
        at = rng.randrange(len(words))
        words[at : at + 1] = rng.choice([["changed"], [], [words[at]] * 2])
    return " ".join(words)


def with_etude(texts):
    fingerprints = Fingerprints(near=0.8)
    for text in texts:
        fingerprints.add([Message("user", text)])
    return {number for number, duplicate in enumerate(fingerprints.duplicates()) if duplicate}


def with_datasketch(texts):
    index, removed = MinHashLSH(threshold=0.8, num_perm=128), set()
    for number, minhash in enumerate(MinHash.generator(map(shingles, texts), num_perm=128)):
        if index.query(minhash):
            removed.add(number)
        else:
            index.insert(number, minhash)
    return removed


def main():
    rng, originals = random.Random(0), abstracts()
    texts = originals + [edited(text, rng) for text in originals[:COPIES]]
    pairs = [{number, len(originals) + number} for number in range(COPIES)]
    seconds = []
    for remove in (with_etude, with_datasketch):
        start = time.process_time()
        removed = remove(texts)
        seconds.append(time.process_time() - start)
        found = sum(bool(pair & removed) for pair in pairs)
        print(f"{remove.__name__}: {seconds[-1]:.2f} s, {found} of {COPIES} copies, {len(removed) - found} others")
    print(f"{len(texts)} texts; Etude is {seconds[1] / seconds[0]:.1f} times as fast")


if __name__ == "__main__":
    main()
