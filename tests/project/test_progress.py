import re
from types import SimpleNamespace

import pytest

from etude.project import progress


@pytest.fixture
def shown(monkeypatch):
    def shown(ends, resumed=0):
        """The line that a log gets after each step, where steps end at these seconds."""
        now, lines, terminal = 0, [], progress.TerminalProgress()
        monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: now))
        monkeypatch.setattr(progress, "_LOG_SECONDS", 0)
        terminal._console, terminal.note = SimpleNamespace(is_terminal=False, is_jupyter=False), lines.append
        with terminal.bar("work", resumed + len(ends), resumed) as advance:
            for now in ends:  # noqa: B007
                advance()
        return lines[:-1]

    return shown


def seconds_left(line):
    found = re.search(r"(\d+):(\d+) left", line)
    return found and 60 * int(found[1]) + int(found[2])


@pytest.mark.parametrize(
    "ends",
    [
        pytest.param([3 * step for step in range(1, 101)], id="steady"),
        pytest.param([15 + 2 * step for step in range(1, 28)], id="training after loading"),
        pytest.param([40 + step / 10 for step in range(800)], id="sampling after loading"),
        pytest.param([20 * (1 + step // 16) + step % 16 / 100 for step in range(320)], id="a server's waves"),
        pytest.param([30 + 5 * (step // 8) for step in range(400)], id="eight at once after loading"),
    ],
)
@pytest.mark.parametrize("resumed", [0, 1000])
def test_after_a_tenth_the_time_left_is_within_a_factor_of_two(shown, ends, resumed):
    lines = list(zip(shown(ends, resumed), ends, strict=True))[len(ends) // 10 :]
    times = [(seconds_left(line), ends[-1] - now) for line, now in lines if ends[-1] - now > ends[-1] / 10]
    assert all(true / 2 <= told <= 2 * true for told, true in times)


def test_a_first_burst_tells_no_time(shown):
    assert [seconds_left(line) for line in shown([60] * 50 + [70] * 50)[:50]] == [None] * 50


def test_a_few_slow_steps_at_the_end_get_no_time_that_the_quick_ones_suggest(shown):
    lines = shown([5 + step / 5 for step in range(90)] + [40 + 5 * step for step in range(18)])
    assert lines[90] == "work: 91/108, waiting for the slowest"


def test_work_that_slows_down_for_good_is_told_at_its_new_pace(shown):
    lines = shown([step / 10 for step in range(1, 701)] + [70 + step for step in range(1, 301)])
    assert seconds_left(lines[849]) == 150
