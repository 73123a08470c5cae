"""Questions, and a model whose reply depends only on its prompt and that can hold a run at any point."""

import asyncio
import json
import zlib
from collections import Counter

from PIL import Image

from tests.support.planted import answer, choice_rows, choose, is_analysis, is_verdict, long_rows, verdict
from tests.support.planted_team import member

# The runner's model, the team's backbone and the judge.
LANES = ("m", "t", "j")
_REPLY_SECONDS = 0.03


def write_quiz(folder, size):
    """Choice, photo and judged questions in turn, so that each kind is left wherever a fault lands."""
    rows = choice_rows(size)
    for n in range(1, size, 3):
        Image.new("RGB", (16, 16), (n % 256, n // 256, 0)).save(folder / f"{n}.png")
        rows[n]["images"] = [f"{n}.png"]
    rows[::3] = long_rows(size)[::3]
    (folder / "quiz.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


def reply_to(call, mark):
    if is_analysis(call) or is_verdict(call):
        chance = (1 + mark % 7) / 8
        return verdict(call, {1 + mark % 4: chance, 5: 1 - chance})
    if call.model == "t":
        return member(call, tool="literature" if mark % 3 else "none")
    return choose(call, "right" if mark % 3 else "wrong") if "\nA. " in call.text else answer(f"Do {mark}.")


class PlantedModel:
    def __init__(self):
        self.begin({})

    def begin(self, totals):
        """`totals` are the calls that each lane makes in an undisturbed run."""
        self.totals, self.share = totals, None
        self.calls, self.arrived, self.in_flight = [], Counter(), Counter()

    def hold_at(self, share):
        """Calls beyond this share of their lane get no reply for now. None lets all through."""
        self.share = share

    async def respond(self, call):
        lane, mark = call.model, zlib.crc32(b"".join([call.text.encode(), *call.images]))
        self.calls.append((lane, mark))
        self.arrived[lane] += 1
        place, in_flight = self.arrived[lane], self.in_flight
        in_flight[lane] += 1
        try:
            await asyncio.sleep(_REPLY_SECONDS)
            while self.share is not None and place > self.share * self.totals[lane]:
                await asyncio.sleep(0.01)
        finally:
            in_flight[lane] -= 1
        return reply_to(call, mark)
