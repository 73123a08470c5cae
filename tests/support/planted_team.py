"""A test model that can take any seat of a team."""

import json
import re

from tests.support.planted import answer


def fields_of(call):
    return re.findall(r'^"(\w+)": ', call.text, re.MULTILINE)


def role_of(call):
    marks = {"tool": "retriever", "keep": "reflector", "guidance": "improver", "answer": "answerer"}
    return next((role for field, role in marks.items() if field in fields_of(call)), "alone")


def letter_of(call, word):
    found = re.search(rf"^([A-Z])\. {word} ", call.text, re.MULTILINE)
    return found and found[1]


def member(call, tool="literature", **changes):
    """Searches once and accepts what it finds. It answers rightly only with evidence, and cites that."""
    if role_of(call) == "alone":
        return answer(letter_of(call, "wrong") or "No idea.")
    has_evidence = "Accepted evidence" in call.text
    said = {
        "tool": "none" if "Earlier searches" in call.text else tool,
        "query": "tar spot",
        "keep": ["P1"],
        "citations": ["E1"],
        "answer": letter_of(call, "right" if has_evidence else "wrong")
        or "Spray early" + " [E1]" * has_evidence + ".",
    } | changes

    def usual(field):
        return (
            5
            if field.endswith("_rating")
            else "accounted for"
            if field.endswith("_is")
            else f"Notes for {field}."
        )

    return json.dumps({field: said.get(field, usual(field)) for field in fields_of(call)})
