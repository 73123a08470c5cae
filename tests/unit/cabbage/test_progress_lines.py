"""The rates and the bars that a command shows while it works."""

import re
import time

import pytest

from cabbage import progress
from cabbage.progress import Pace, describe_lane, displaying
from cabbage_contracts.messages.work import LaneProgress, RunProgress
from cabbage_infra.downloads import DownloadBar, waiting_bar
from tests.support.lab import eventually


def lane(done, total=100_000, name="m"):
    return LaneProgress(name=name, is_judge=False, total=total, done=done, failed=0, retries=0, score=None)


def last_rate(done_at, seconds, total=100_000):
    pace = Pace()
    return [pace.rate(lane(done_at(second), total), second) for second in range(seconds + 1)][-1]


@pytest.mark.parametrize("seconds_each", [0.05, 7, 150, 600])
def test_the_rate_is_true_however_slow_the_model_is(seconds_each):
    assert last_rate(lambda second: int(second / seconds_each), 3000) == pytest.approx(1 / seconds_each, 0.06)


def test_the_rate_forgets_a_quick_start_and_falls_in_a_stall():
    assert last_rate(lambda second: min(50 * second, 500) + second, 200) == pytest.approx(1)
    assert last_rate(lambda second: min(second, 100), 2100) < 0.02


def test_the_rate_stands_once_the_lane_is_done():
    assert last_rate(lambda second: min(2 * second, 20), 500, total=20) == 2


def test_the_rate_holds_when_a_run_gives_up_what_it_asked_ahead():
    assert last_rate(lambda second: 2 * second - 150 * (second > 90), 100) == pytest.approx(2, 0.02)


@pytest.mark.parametrize(("stops_early", "left"), [(False, "1m30s left"), (True, "at most 1m30s left")])
def test_the_time_left_is_a_bound_where_the_run_may_stop_early(stops_early, left):
    assert describe_lane(lane(20, 200), 2, stops_early=stops_early)[-1] == f"2.0/s, {left}"


def test_many_models_share_a_line_that_adds_up(capsys):
    lanes = tuple(lane(done, 50, f"m{done}") for done in range(1, 51))

    with displaying() as display:
        display.update(RunProgress(run="r", lanes=lanes, notices=()))

    counts = re.findall(r"([\d,]+)/([\d,]+)", capsys.readouterr().err)
    assert len(counts) == 12
    assert [sum(int(n.replace(",", "")) for n in side) for side in zip(*counts, strict=True)] == [1275, 2500]


@pytest.mark.parametrize("quiet", [False, True])
def test_a_download_shows_how_far_it_is(capsys, monkeypatch, quiet):
    monkeypatch.setattr(progress, "_LINE_SECONDS", -1)

    with displaying(quiet), DownloadBar(desc="weights", total=4_000_000, unit="B", unit_scale=True) as bar:
        time.sleep(0.3)
        bar.update(2_000_000)

    assert ("[######------]  2.00MB/4.00MB" in capsys.readouterr().err) != quiet


def test_another_programs_download_shows_that_it_goes_on(capsys, monkeypatch):
    monkeypatch.setattr(progress, "_LINE_SECONDS", -1)

    with displaying(), waiting_bar("postgresql"):
        assert eventually(lambda: "postgresql  [" in capsys.readouterr().err)
