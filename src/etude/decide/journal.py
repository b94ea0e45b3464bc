"""What a long command has read so far, on disk, so that after Ctrl-C or a crash it reads only the rest."""

import io
import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

import numpy as np

from etude.core.errors import EtudeError
from etude.core.hashing import digest
from etude.core.progress import Progress
from etude.decide.decider import version_of
from etude.decide.plans import Reading
from etude.decide.questions import Request
from etude.decide.readouts.base import Logits, Read
from etude.decide.settings import ReadoutSettings
from etude.files.writing import remove_if_empty, writing

_Readings = dict[int, Reading[Logits]]
"""By a request's place in its batch."""


class Journal:
    """A file for each batch of requests, without those that failed. Without a folder it keeps nothing.

    A `with` block that ends without an error removes the files that it used, so no answer outlives its command.
    """

    def __init__(self, folder: Path | None = None, progress: Progress | None = None) -> None:
        self._folder, self._progress = folder, progress or Progress()
        self._files: set[Path] = set()
        self._new_folders = [one for one in (folder, *folder.parents) if not one.exists()] if folder else []
        self._writable = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        with suppress(OSError):
            for file in () if error else self._files:
                file.unlink(missing_ok=True)
            for folder in self._new_folders:
                remove_if_empty(folder)

    def around(self, settings: ReadoutSettings, read: Read) -> Read:
        """`read`, which is that of a readout with these settings, asked only for what is not here."""
        if self._folder is None:
            return read
        try:
            folder, version = self._folder, version_of(settings)
        except EtudeError:
            return read  # which says so itself, if it needs the file that is missing

        def resumed(requests: Sequence[Request]) -> list[Reading[Logits] | EtudeError]:
            asked = [json.dumps(request.model_dump()) for request in requests]  # as text, so that order counts
            self._files.add(file := folder / f"{digest(version, asked)}.npz")
            found: dict[int, Reading[Logits] | EtudeError] = {**_load(file)}
            if owed := [index for index in range(len(requests)) if index not in found]:
                found |= zip(owed, read([requests[index] for index in owed]), strict=True)
                self._save(file, {index: one for index, one in found.items() if isinstance(one, Reading)})
            return [found[index] for index in range(len(requests))]

        return resumed

    def _save(self, file: Path, readings: _Readings) -> None:
        """The answers are still good where they cannot be kept."""
        if not (self._writable and readings):
            return
        try:
            with writing(file) as draft:
                draft.buffer.write(_packed(readings))
        except OSError as error:
            self._writable = False
            self._progress.warn(f"Cannot write in {file.parent}: {error.strerror}. If interrupted, this starts over.")


def _packed(readings: _Readings) -> bytes:
    index = [
        (
            place,
            one.input_tokens,
            one.output_tokens,
            [(logits.values.shape, logits.shortened) for logits in one.results],
        )
        for place, one in readings.items()
    ]
    values = np.concatenate([logits.values.ravel() for one in readings.values() for logits in one.results])
    np.savez(content := io.BytesIO(), index=json.dumps(index), values=values)
    return content.getvalue()


def _load(file: Path) -> _Readings:
    readings: _Readings = {}
    with suppress(Exception), file.open("rb") as stream, np.load(stream) as saved:  # a damaged one is read anew
        rest = saved["values"]
        for place, read, written, shapes in json.loads(str(saved["index"])):
            results = []
            for shape, shortened in shapes:
                values, rest = np.split(rest, [np.prod(shape)])
                results.append(Logits(values.reshape(shape), shortened))
            readings[place] = Reading(results, read, written)
    return readings
