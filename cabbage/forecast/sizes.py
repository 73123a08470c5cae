"""How many tokens a call will take, from rules of thumb or from the model's recorded calls."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import fmean

from cabbage_contracts.calls import Prompt
from cabbage_report.recorded import Sample

BYTES_PER_TOKEN = 4
PIXELS_PER_TOKEN = 750
# Tokens, for a model that has given no such reply yet.
ASSUMED_REPLIES = {
    "brief answer": 150,
    "long answer": 400,
    "analysis": 300,
    "verdict": 500,
    "verdict with analysis": 800,
    "digit": 2,
    "note": 150,
}


@dataclass(frozen=True, slots=True)
class Shape:
    """A prompt, as far as its size goes. Prompts of one `form` get replies of a like length."""

    form: str
    length: float
    images: int
    reply: str


def shape_of(prompt: Prompt, reply: str, more: float = 0) -> Shape:
    """`more` is the length of what the prompt will quote, but is not written yet."""
    first, *others = prompt.messages
    return Shape(
        form=first.text if others else first.text.partition("\n\n")[0],
        length=sum(len(message.text.encode()) for message in prompt.messages) + more,
        images=sum(len(message.images) for message in prompt.messages),
        reply=reply,
    )


class Habits:
    """How one model counts its prompts, and how much it writes."""

    def __init__(self, samples: Iterable[Sample]) -> None:
        plain: list[tuple[Shape, int]] = []
        pictured: list[tuple[Shape, int]] = []
        replies = defaultdict(list)
        for sample in (sample for sample in samples if sample.prompt.messages):
            shape = shape_of(sample.prompt, "")
            (pictured if shape.images else plain).append((shape, sample.input_tokens))
            replies[shape.form].append((sample.output_tokens, sample.reply_length))
        length = sum(shape.length for shape, _ in plain)
        self._per_byte = sum(tokens for _, tokens in plain) / length if length else 1 / BYTES_PER_TOKEN
        # Providers differ thirtyfold in what they count for one image.
        left = sum(max(0, tokens - shape.length * self._per_byte) for shape, tokens in pictured)
        self._per_image = left / sum(shape.images for shape, _ in pictured) if pictured else None
        self._replies = {form: [*map(fmean, zip(*sizes, strict=True))] for form, sizes in replies.items()}

    def knows(self, shape: Shape) -> bool:
        return shape.form in self._replies

    def input_tokens(self, shape: Shape, pixels: float) -> float:
        per_image = pixels / PIXELS_PER_TOKEN if self._per_image is None else self._per_image
        return shape.length * self._per_byte + shape.images * per_image

    def output_tokens(self, shape: Shape) -> float:
        return self._replies[shape.form][0] if self.knows(shape) else ASSUMED_REPLIES[shape.reply]

    def reply_length(self, shape: Shape) -> float:
        """Not from its tokens, which include reasoning that nobody is shown."""
        if self.knows(shape):
            return self._replies[shape.form][1]
        return ASSUMED_REPLIES[shape.reply] * BYTES_PER_TOKEN
