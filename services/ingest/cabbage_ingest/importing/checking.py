"""Making sure that an imported answer will be read as its maker meant it."""

import json
import re

from cabbage_contracts.questions import LETTERS
from cabbage_ingest.cells import BadRowError
from cabbage_ingest.choices import truth_of
from cabbage_ingest.parsing import Keys
from cabbage_ingest.records import MAX_ROW_BYTES
from cabbage_ingest.rows import Given, Row

_BARE_LETTERS = re.compile(r"\W*[A-Za-z](\W+[A-Za-z])*\W*")


def checked(given: Given, row: Row, keys: Keys | None) -> Given:
    """With a position or a spelling of true or false put as a letter. Raises `BadRowError`."""
    if len(json.dumps(given)) > MAX_ROW_BYTES:
        raise BadRowError(f"the answer at {given.place} is above {MAX_ROW_BYTES:,} bytes; shorten it")
    own, text = row.question.options, given.text
    if not own or text is None:
        return given._replace(options=own)
    if given.options and sorted(given.options) != sorted(own):
        raise BadRowError(
            f"the options at {given.place} are not this question's; mend them, or pass --map shown="
        )
    is_order_known, given = (
        bool(given.options) or row.in_source_order,
        given._replace(options=given.options or own),
    )
    truths = [truth_of(option) for option in given.options]
    # Where the file lists True and False as options, 1 may be a position.
    truth = truth_of(text, digits=not row.in_source_order)
    if truth is not None and truths in ([True, False], [False, True]):
        return given._replace(text=LETTERS[truths.index(truth)])
    is_position = bool(re.fullmatch(r"[0-9]{1,2}", text)) and (
        keys in ("from-0", "from-1") or text not in own
    )
    if not is_order_known and text not in own and (is_position or _BARE_LETTERS.fullmatch(text)):
        raise BadRowError(
            f"the answer at {given.place} is {text}, but the question file gives its options no order; "
            "give the option's text, or add an `options` column with them as they were shown"
        )
    return _by_position(given, int(text), keys) if is_position else given


def _by_position(given: Given, number: int, keys: Keys | None) -> Given:
    if keys not in ("from-0", "from-1"):
        raise BadRowError(
            f"the answer at {given.place} is {number}, and a position could count from 0 or 1; "
            "give letters, or say which with --keys from-0 or --keys from-1"
        )
    position = number - (keys == "from-1")
    return given._replace(text=LETTERS[position]) if 0 <= position < len(given.options) else given
