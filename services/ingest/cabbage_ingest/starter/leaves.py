"""The questions of `starter/leaves`, whose answers are known because code draws the leaves."""

import io
import json
import secrets
from pathlib import Path

from cabbage_ingest.starter.drawing import draw_leaf

# Each share is right equally often, so that always guessing one scores no better than chance.
_SCALES = ((5, 25, 50, 80), (10, 35, 60, 85))
_COMPARISONS = ((45, 10), (5, 35), (25, 65), (75, 30), (60, 5, 25), (30, 70, 10), (20, 5, 55), (10, 35, 75))
_ORDINALS = ("first", "second", "third")
_LEGEND = "Healthy tissue is green and diseased tissue is brown."
_ORIGIN = "drawn by code; the diseased share is exact by pixel count"


def write_task(folder: Path) -> Path:
    """Write the images and their question file, which is returned."""
    folder.mkdir(parents=True, exist_ok=True)
    shares = [((share,), _share_question(share, scale)) for scale in _SCALES * 2 for share in scale]
    comparisons = [(percents, _comparison_question(percents)) for percents in _COMPARISONS]
    lines = []
    for number, (percents, question) in enumerate(shares + comparisons, 1):
        question_id = f"leaves-{number:02}"
        names = [f"{question_id}-{place}.png" for place in range(1, len(percents) + 1)]
        for name, percent in zip(names, percents, strict=True):
            png = io.BytesIO()
            draw_leaf(name, percent).save(png, "PNG")
            _write(folder / name, png.getvalue())
        metadata = {"origin": _ORIGIN, "diseased_percent": percents}
        row = {"id": question_id, "type": "choice", **question, "images": names, "metadata": metadata}
        lines.append(json.dumps(row) + "\n")
    _write(file := folder / "leaves.jsonl", "".join(lines).encode())
    return file


def _share_question(share: int, scale: tuple[int, ...]) -> dict[str, object]:
    return {
        "question": f"The image is a diagram of a leaf. {_LEGEND} What share of the leaf blade is diseased?",
        "options": [f"About {percent}%" for percent in scale],
        "answer": f"About {share}%",
        "category": "diseased share",
    }


def _comparison_question(percents: tuple[int, ...]) -> dict[str, object]:
    options = [f"The {ordinal} image" for ordinal in _ORDINALS[: len(percents)]]
    return {
        "question": f"Each image is a diagram of a leaf. {_LEGEND} Which leaf is most diseased?",
        "options": options,
        "answer": options[percents.index(max(percents))],
        "category": "most diseased leaf",
    }


def _write(path: Path, data: bytes) -> None:
    # Another command may be reading the same folder.
    partial = path.with_name(f".{secrets.token_hex(8)}")
    partial.write_bytes(data)
    partial.replace(path)
