"""Four weeks of daily figures as a few lines."""

import datetime
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from cabbage_agents.tools.places import Place

_FROST = 0
_HEAT = 32
_WET = 1


class Day(NamedTuple):
    date: datetime.date
    high: float | None = None
    low: float | None = None
    rain: float | None = None


def describe(place: Place, days: Sequence[Day]) -> str:
    lines = [
        f"Modelled weather at {place.name} ({place.latitude:.2f}, {place.longitude:.2f}), "
        f"{days[0].date} to {days[-1].date}. {place.caveat}".strip(),
        *(_week(days[start : start + 7]) for start in range(0, len(days), 7)),
    ]
    if highs := {day.date: day.high for day in days if day.high is not None}:
        date = max(highs, key=highs.__getitem__)
        hot = sum(high >= _HEAT for high in highs.values())
        lines.append(f"Highest {highs[date]:.1f} °C on {date}; heat days ({_HEAT} °C or more): {hot}.")
    if lows := {day.date: day.low for day in days if day.low is not None}:
        date = min(lows, key=lows.__getitem__)
        frosts = [date for date, low in lows.items() if low <= _FROST]
        last = f", the last on {frosts[-1]}" if frosts else ""
        lines.append(
            f"Lowest {lows[date]:.1f} °C on {date}; frost days ({_FROST} °C or less): {len(frosts)}{last}."
        )
    if rains := {day.date: day.rain for day in days if day.rain is not None}:
        date = max(rains, key=rains.__getitem__)
        wet = sum(rain >= _WET for rain in rains.values())
        most = f", the most {rains[date]:.1f} mm on {date}" if wet else ""
        lines.append(
            f"Rain and snow {sum(rains.values()):.1f} mm; wet days ({_WET} mm or more): {wet}{most}."
        )
    gaps = sum(None in day for day in days)
    lines.append(f"Days with missing values: {gaps} of {len(days)}.")
    return "\n".join(lines)


def _week(days: Sequence[Day]) -> str:
    highs = [day.high for day in days if day.high is not None]
    lows = [day.low for day in days if day.low is not None]
    rains = [day.rain for day in days if day.rain is not None]
    known = "" if len(rains) == len(days) else f" in the {len(rains)} days known"
    figures = [
        f"mean high {fmean(highs):.1f} °C" if highs else "",
        f"mean low {fmean(lows):.1f} °C" if lows else "",
        f"rain {sum(rains):.1f} mm{known}" if rains else "",
    ]
    return f"Week from {days[0].date}: {', '.join(filter(None, figures)) or 'no data'}."
