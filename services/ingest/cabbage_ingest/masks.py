"""Keys such as [0, 0, 1], which mark each option as right or wrong."""

import re
from collections.abc import Sequence

from cabbage_ingest.cells import BadRowError, quoted

_FLAG = r"[01](?:\.0?)?|true|false"
_FLAGS = re.compile(rf"[\[(]?\s*+(?:{_FLAG})(?:[\s,;|]++(?:{_FLAG}))++\s*+[\])]?", re.IGNORECASE)


def mask_in(answers: Sequence[str], options: Sequence[str]) -> list[bool]:
    """The flags of a key that consists of several, and is not itself an option."""
    text = ", ".join(answers)
    if answers[0] in options and len(answers) == 1:
        return []
    flags = re.findall(_FLAG, text.lower()) if _FLAGS.fullmatch(text) else []
    return [flag[0] in "1t" for flag in flags]


def marked_options(answers: Sequence[str], options: Sequence[str], keys_given: bool) -> list[str]:
    """The options that a mask marks as right; none where the key is no mask."""
    if not (mask := mask_in(answers, options)):
        return []
    shown = quoted(", ".join(answers))
    fix = "give the right options' texts or letters"
    # No list of positions repeats one, so only a 0 with a 1 can be either.
    if sorted(mask) == [False, True] and "0" in shown:
        if keys_given or len(options) > 2:
            return []
        raise BadRowError(
            f"the answer {shown} could mark {quoted(options[mask.index(True)])} as right, "
            f"or name both options; {fix}, or add --keys from-0 for both"
        )
    if len(mask) < len(options) or any(mask[len(options) :]):
        raise BadRowError(f"the answer {shown} has {len(mask)} marks for {len(options)} options; {fix}")
    if not any(mask):
        raise BadRowError(f"the answer {shown} marks no option as right; {fix}")
    return [option for option, right in zip(options, mask, strict=False) if right]
