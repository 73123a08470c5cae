"""What the user, a suite or a layout says about how rows are read."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from cabbage_contracts.rules.question_types import QUESTION_TYPES
from cabbage_contracts.values.questions import Keys, TypeName

_OF_A_PHOTO = {"class": "Which class does the photo show?", "ordinal": "Which level does the photo show?"}


@dataclass(frozen=True)
class RowRules:
    type: TypeName | None = None  # --type
    columns: Mapping[str, str] = field(default_factory=dict)  # --map
    keys: Keys | None = None  # --keys
    cluster_by: str | None = None  # --cluster-by
    verbatim: bool = False  # options and answers are taken exactly as they are given
    question: str | None = None  # --question
    labels: str | None = None  # --labels
    needs_answer: bool = True  # false where a rubric works without a reference

    def __post_init__(self) -> None:
        if self.type:
            QUESTION_TYPES[self.type]  # refuses an unknown name, and lists those that there are

    def kind(self, declared: str | None) -> str | None:
        """Return the type that is stated for a row which itself declares that one."""
        return self.type or declared or ("class" if self.labels else None)

    def default_question(self, kind: str | None) -> str:
        """Return the question for a row that has none."""
        return self.question or _OF_A_PHOTO.get(kind or "", "")

    @cached_property
    def required(self) -> tuple[str, ...]:
        """The fields that a table must have a column for."""
        needed = {"question": not self.default_question(self.kind(None)), "answer": self.needs_answer}
        return tuple(name for name, is_needed in needed.items() if is_needed)
