from collections import deque

from etude.files.tables import read_rows


def notes_on(path):
    """What reading the whole table says that it takes and leaves out."""
    notes = []
    deque(read_rows(path, notes.append), maxlen=0)
    return list(dict.fromkeys(notes))
