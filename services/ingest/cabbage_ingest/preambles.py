"""What a task says before each question."""

import re
from collections.abc import Sequence

from cabbage_contracts.questions import Question

_PLACEHOLDER = re.compile(r"\{([^{}]+)\}")


def preamble_of(question: Question, templates: Sequence[str]) -> str | None:
    """The first template that the question can fill. `{a|b}` is the first of those metadata keys it has."""
    known = {"category": question.category} | {key.lower(): value for key, value in question.metadata.items()}

    def value_of(names: str) -> str:
        values = (known.get(name.strip().lower()) for name in names.split("|"))
        return next((str(value).strip() for value in values if isinstance(value, str | int) and value), "")

    for template in templates:
        if all(map(value_of, _PLACEHOLDER.findall(template))):
            return _PLACEHOLDER.sub(lambda found: value_of(found[1]), template)
    return None
