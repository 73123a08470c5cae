"""Progress and notices on standard error: redrawn in a terminal, and as occasional lines elsewhere."""

import logging
import os
import shutil
import sys
import threading
import time
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, TextIO, cast

from cabbage.terminal import EscapingStream, unescaped
from cabbage_agents.api import backbone_of
from cabbage_contracts.messages.work import LaneProgress, RunProgress
from cabbage_report.api import aligned, one_line

if TYPE_CHECKING:
    from rich.live import Live

# As a log record's `extra`: a command shows this message only the first time.
ONCE = {"once": True}
_REDRAW_SECONDS = 0.1
_LINE_SECONDS = 10
_RATE_SECONDS = 60
_RATE_RESULTS = 20
_BAR_WIDTH = 12
_MOST_LINES = 12
_log = logging.getLogger("cabbage")
_downloads = logging.getLogger("cabbage_downloads")


class Pace:
    """A lane's recent rate, which stops changing once the lane is done.

    It is over the last minute, or over the last few results if those took longer.
    """

    def __init__(self) -> None:
        self._changes: deque[tuple[float, int]] = deque()

    def rate(self, lane: LaneProgress, moment: float) -> float:
        settled, changes = lane.done + lane.failed, self._changes
        if changes and (taken_back := changes[-1][1] - settled) > 0:
            # A run that stops early gives up what was asked ahead, which took its time all the same.
            self._changes = changes = deque((at, count - taken_back) for at, count in changes)
        if not changes or changes[-1][1] != settled:
            changes.append((moment, settled))
        end = moment if settled < lane.total else changes[-1][0]
        while len(changes) > _RATE_RESULTS and end - changes[1][0] > _RATE_SECONDS:
            changes.popleft()
        start, before = changes[0]
        return (settled - before) / (end - start) if end > start else 0


class Display(logging.Handler):
    """Shows a command's progress, and the log's messages above it."""

    def __init__(self, quiet: bool) -> None:
        super().__init__(logging.INFO)
        self._quiet = quiet
        self._redraws = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self._live: Live | None = None
        self._lines: list[str] = []
        self._bars: dict[int, str] = {}
        self._drawing = threading.Lock()
        self._printed: list[str] = []
        self._printed_at = self._shown_at = time.monotonic()
        self._lanes: tuple[LaneProgress, ...] = ()
        self._paces: dict[int, Pace] = defaultdict(Pace)
        self._noticed: set[str] = set()
        # Batches give all their results at once, so a rate would foretell nothing.
        self.shows_pace = True
        # Whether the run may stop before its totals.
        self.stops_early = False

    def emit(self, record: logging.LogRecord) -> None:
        if (bar := getattr(record, "bar", None)) is not None:
            self._show_download(bar, one_line(record.getMessage()))
            return
        if getattr(record, "once", False):
            if record.getMessage() in self._noticed:
                return
            self._noticed.add(record.getMessage())
        if not self._quiet or record.levelno >= logging.WARNING:
            print(*map(one_line, self.format(record).splitlines()), sep="\n", file=sys.stderr, flush=True)

    def step(self, text: str) -> None:
        """Show how far the work before a run has come. An empty text ends it."""
        if not text or time.monotonic() - self._shown_at > _REDRAW_SECONDS:
            self._show([one_line(text)] if text else [])

    def update(self, progress: RunProgress) -> None:
        for notice in progress.notices:
            if notice not in self._noticed:
                self._noticed.add(notice)
                _log.info("%s", notice)
        self._lanes, moment = progress.lanes, time.monotonic()
        paced = [(lane, self._paces[i].rate(lane, moment)) for i, lane in enumerate(self._lanes)]
        rows = [
            describe_lane(lane, rate if self.shows_pace else 0, stops_early=self.stops_early)
            for lane, rate in _shortlist(paced)
        ]
        lines = aligned(rows, right={2})
        if self._redraws and max(map(len, lines)) > shutil.get_terminal_size().columns:
            lines = [line for name, *rest in rows for line in (one_line(name), f"  {'  '.join(rest)}")]
        self._show(lines)

    def explain_if_idle(self, run: str) -> None:
        if not self._lanes:
            _log.info(
                "No worker has taken the run. Start `cabbage worker ingest`, or `cabbage cancel %s`.", run
            )
        for lane in self._lanes:
            if not lane.done and not lane.failed:
                answering = "agents" if backbone_of(lane.name) else "runner"
                own = f"judge --judge {lane.name}" if lane.is_judge else f"{answering} --model {lane.name}"
                scoring = "" if lane.is_judge else ", and `cabbage worker judge` to score its answers"
                _log.info("No score for %s yet. It takes `cabbage worker %s`%s.", lane.name, own, scoring)

    def finish(self) -> None:
        if self._live:
            self._live.stop()
        elif not self._quiet:
            self._print_lines()

    def next_run(self) -> None:
        """Leave the last run's lines standing, and measure the pace anew."""
        self.finish()
        self._live = None
        self._paces.clear()

    def _show_download(self, bar: int, text: str) -> None:
        if text:
            self._bars[bar] = text
        elif self._bars.pop(bar, None) is None:
            return
        self._show(self._lines)
        # What the command prints next must not be drawn over.
        if self._live and not self._bars and not self._lines:
            self._live.stop()
            self._live = None

    def _show(self, lines: list[str]) -> None:
        # Downloads report from other threads.
        with self._drawing:
            self._lines, self._shown_at = lines, time.monotonic()
            if self._quiet:
                return
            if self._redraws:
                self._redraw()
            elif time.monotonic() - self._printed_at > _LINE_SECONDS:
                self._print_lines()

    def _redraw(self) -> None:
        from rich.console import Console
        from rich.live import Live
        from rich.text import Text

        if self._live is None:
            terminal = unescaped(sys.stderr)
            self._live = Live(console=Console(file=terminal), auto_refresh=False, redirect_stdout=False)
            self._live.start()
            # rich has put in a stream of its own, and puts the earlier one back when it stops.
            sys.stderr = cast(TextIO, EscapingStream(sys.stderr, has_bars=True))
        self._live.update(Text("\n".join([*self._bars.values(), *self._lines])), refresh=True)

    def _print_lines(self) -> None:
        lines = [*self._bars.values(), *self._lines]
        if lines and lines != self._printed:
            print(*lines, sep="\n", file=sys.stderr, flush=True)
        self._printed, self._printed_at = lines, time.monotonic()


@contextmanager
def displaying(quiet: bool = False) -> Iterator[Display]:
    """Send cabbage's log to a new display meanwhile. With `quiet`, only warnings are shown."""
    display, level, propagates = Display(quiet), _log.level, _log.propagate
    _log.addHandler(display)
    _log.setLevel(logging.INFO)
    _log.propagate = False
    _downloads.addHandler(display)
    _downloads.setLevel(logging.INFO)
    try:
        yield display
    finally:
        display.finish()
        _downloads.removeHandler(display)
        _log.removeHandler(display)
        _log.setLevel(level)
        _log.propagate = propagates


def _shortlist(paced: list[tuple[LaneProgress, float]]) -> list[tuple[LaneProgress, float]]:
    """Return the lanes with their rates. Of too many for a screen, those furthest ahead share one line."""
    if len(paced) <= _MOST_LINES:
        return paced
    unfinished = [each for each in paced if each[0].done < each[0].total]
    behind = sorted(unfinished, key=lambda each: each[0].done / each[0].total)[: _MOST_LINES - 1]
    rest = [each for each in paced if each not in behind]
    sums = {
        count: sum(getattr(lane, count) for lane, _ in rest)
        for count in ("total", "done", "failed", "retries")
    }
    name = f"{len(rest)} {'others' if behind else 'models'}"
    shared = LaneProgress(name=name, is_judge=False, score=None, **sums)
    rate = sum(rate for lane, rate in rest if lane.done < lane.total)
    return [*(each for each in paced if each in behind), (shared, rate)]


def describe_lane(lane: LaneProgress, rate: float, *, stops_early: bool = False) -> list[str]:
    settled = lane.done + lane.failed
    left = lane.total - settled
    done, tried = (_BAR_WIDTH * count // max(lane.total, 1) for count in (lane.done, settled))
    bound = "at most " if stops_early else ""
    facts = [
        _score_so_far(lane),
        _rate_in_words(rate) if rate > 0 else "",
        f"{lane.retries:,} retries" if lane.retries else "",
        f"{lane.failed:,} failed" if lane.failed else "",
        f"{bound}{_duration(left / rate)} left" if left and lane.done and rate > 0 else "",
    ]
    return [
        f"judge {lane.name}" if lane.is_judge else lane.name,
        f"[{'#' * done + 'x' * (tried - done):-<{_BAR_WIDTH}}]",
        f"{lane.done:,}/{lane.total:,}",
        ", ".join(filter(None, facts)),
    ]


def _rate_in_words(rate: float) -> str:
    if rate >= 1:
        return f"{rate:,.1f}/s"
    return f"{rate * 60:.1f}/min" if rate * 60 >= 1 else f"{rate * 3600:.1f}/h"


def _score_so_far(lane: LaneProgress) -> str:
    if lane.score is None:
        return ""
    return f"score {lane.score:.2f}" if lane.is_judge else f"{lane.score:.0%} right"


def _duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}h{minutes:02}m" if hours else f"{minutes}m{seconds:02}s" if minutes else f"{seconds}s"
