"""The intervals that reports show. Their definition is shared with the rule that stops a run early."""

from cabbage_contracts.intervals import Moments, interval, over_repeats

__all__ = ["Moments", "interval", "over_repeats"]
