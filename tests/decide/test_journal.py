import numpy as np
import pytest

from etude.core.errors import EtudeError
from etude.core.progress import Progress
from etude.decide.journal import Journal
from etude.decide.plans import Reading
from etude.decide.questions import parse_request
from etude.decide.readouts.base import Logits
from etude.decide.settings import ReadoutSettings
from tests.full_disk import disk_full_beyond


@pytest.fixture
def read(tmp_path):
    """Through a new journal, as after a crash. Gives the outcomes, and the states that the model was asked."""

    def read(states=("a", "fails"), options="xy", model="m", progress=None):
        asked = []

        def answer(request):
            asked.append(request.state)
            results = [Logits(np.arange(6.0).reshape(2, 3), shortened=True), Logits(np.array([0.1, 0.2]))]
            return EtudeError("down") if request.state == "fails" else Reading(results, None, 3)

        question = {"type": "choice", "criteria": dict.fromkeys(options)}
        settings = ReadoutSettings(model=model, backend="transformers", readout="any")
        resumed = Journal(tmp_path, progress).around(settings, lambda some: map(answer, some))
        return repr(resumed([parse_request(state, {"q": question}) for state in states])), asked

    return read


def test_readings_come_back_as_they_were_and_errors_are_asked_again(read):
    outcomes, _ = read()
    assert read() == (outcomes, ["fails"])


@pytest.mark.parametrize("change", [{"options": "yx"}, {"model": "other"}])
def test_another_model_or_order_of_options_is_read_anew(read, change):
    read()
    assert read(**change)[1] == ["a", "fails"]


def test_a_damaged_file_is_read_anew(read, tmp_path):
    first, [file] = read(), tmp_path.iterdir()
    file.write_bytes(file.read_bytes()[:-30])
    assert read() == first


def test_a_full_disk_costs_a_warning_and_no_answer(read):
    progress, warnings = Progress(), []
    progress.warn = warnings.append
    with disk_full_beyond(10):
        cramped = read(progress=progress)
    assert (cramped, len(warnings)) == (read(), 1)
