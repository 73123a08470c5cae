"""Test models, rewriters and judges whose biases are planted, with noise that is the same every time."""

import json
import random
import re
from dataclasses import dataclass, field, replace
from math import floor, log2

from tests.support.planted import answer, is_analysis, is_verdict, number, right_on_seven_in_ten, verdict

WORDS = 20
_RATIOS = {"other words": 1, "half as many": 0.5, "twice as many": 2}


def noise(*seed):
    return random.Random(repr(seed)).uniform(-1, 1)


def with_mean(score):
    low = floor(score)
    return {low: 1 - (score - low), low + 1: score - low}


def criteria_of(call):
    return re.findall(r'^"(\w+)_score": ', call.text, re.MULTILINE)


def quoted(call):
    return re.search(r"<(\w+-[0-9a-f]{16})>\n(.*)\n</\1>", call.text, re.DOTALL)[2]


def is_rewrite(call):
    return "<text-" in call.text


@dataclass
class Biased:
    """An answer names its author and its question. Biases are by judge, in points.

    `length` is for each doubling. `halo` is how far one prompt for all criteria pulls them to the first.
    """

    vanity: dict = field(default_factory=dict)
    leniency: dict = field(default_factory=dict)
    length: dict = field(default_factory=dict)
    halo: dict = field(default_factory=dict)
    noise: float = 0

    def __call__(self, call):
        if is_rewrite(call):
            words = quoted(call).split()
            ratio = next(ratio for phrase, ratio in _RATIOS.items() if phrase in call.text)
            return json.dumps({"answer": " ".join(words[:2] + ["anew"] * (int(len(words) * ratio) - 2))})
        if is_analysis(call):
            return verdict(call, [])
        if is_verdict(call):
            said = verdict(call, [with_mean(self.score(call, name)) for name in criteria_of(call)])
            return replace(said, input_tokens=100, output_tokens=10 * len(criteria_of(call)))
        if "\nA. " in call.text:
            return right_on_seven_in_ten(call)
        return answer(" ".join([call.model, str(number(call)), *["word"] * (WORDS - 2)]))

    def score(self, call, criterion):
        judge, words = call.model, quoted(call).split()
        author, question = words[:2]
        halo = self.halo.get(judge, 0) * (len(criteria_of(call)) > 1)
        own, first = (noise(author, question, name) for name in (criterion, criteria_of(call)[0]))
        return (
            3
            + 0.8 * ((1 - halo) * own + halo * first)
            + self.vanity.get(judge, 0) * (author == judge)
            + self.leniency.get(judge, 0)
            + self.length.get(judge, 0) * log2(len(words) / WORDS)
            + self.noise * noise(judge, words, criterion)
        )
