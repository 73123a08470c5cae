"""Seeded properties of reading records."""

import json

from hypothesis import given, settings, strategies as st

from cabbage_contracts.values.metrics import FIRST_TYPES
from cabbage_contracts.values.questions import LETTERS
from cabbage_ingest.questions.columns import FIELDS, MAPPABLE, cell_at, is_header
from cabbage_ingest.questions.rows import layout_of
from cabbage_ingest.readers.cells import Number
from cabbage_ingest.readers.records import Embedded
from tests.unit.ingest import files
from tests.unit.ingest.files import read_bytes, read_rows
from tests.unit.ingest.tables import CHOICE, OPEN, read, sheet_row

TEXTS = [
    "Aphid",
    "late blight",
    "5 kg/ha",
    "1.5%",
    "Zea mays",
    "稻瘟病",
    "Pulgón",
    "it's dry",
    "pH (7)",
    "20",
]


def labelled(pattern, options):
    return [
        pattern.format(A=LETTERS[i], a=LETTERS[i].lower(), n=i + 1, text=o) for i, o in enumerate(options)
    ]


def as_columns(pattern):
    return lambda o: dict(zip(labelled(pattern, [*o, ""]), [*o, ""], strict=True))


def in_one_cell(write):
    return lambda options: {"options": write(options)}


OPTION_WAYS = [
    *map(as_columns, ["{A}", "option_{a}", "Option {n}", "choice{n}", "op{a}", "Answer {A}", "Option ({A})"]),
    *map(in_one_cell, [list, json.dumps, repr, "\n".join, " | ".join, ";".join]),
    in_one_cell(lambda o: dict.fromkeys("LK") | dict(zip(LETTERS, o, strict=False))),
    in_one_cell(lambda o: repr(dict(zip(LETTERS.lower(), o, strict=False)))),
    in_one_cell(lambda o: {"label": labelled("{A}", o), "text": o}),
    in_one_cell(lambda o: [{"label": str(n), "text": text} for n, text in enumerate(o, 1)]),
    *(
        in_one_cell(lambda o, prefix=prefix, join=join: join(labelled(prefix + "{text}", o)))
        for prefix in ["{A}. ", "({a}) ", "{n}) ", "{A}: ", "{A}、"]
        for join in [list, "\n".join, " ".join, ", ".join]
    ),
]
KEY_WAYS = [
    *((pattern, None) for pattern in ["{A}", "{a}", "({A})", "Option {A}", "{A}. {text}", "{text}"]),
    ("{n}", "from-1"),
]


@settings(derandomize=True, deadline=None, max_examples=600, database=None)
@given(
    st.lists(st.sampled_from(TEXTS), min_size=2, max_size=10, unique=True),
    st.sets(st.integers(0, 9), min_size=1, max_size=3),
    st.sampled_from(OPTION_WAYS),
    st.sampled_from(KEY_WAYS),
    st.sampled_from([list, json.dumps, "; ".join, ",".join, " and ".join]),
    st.sampled_from([("question", "answer"), ("Prompt", "Key"), ("Q", "correct answer")]),
    st.sampled_from([str, str.upper, " {} ".format]),
)
def test_a_question_is_the_same_however_it_is_written(options, picks, write, key_way, join, names, respell):
    right = sorted({pick % len(options) for pick in picks})
    pattern, keys = key_way
    key = join([labelled(pattern, options)[place] for place in right])
    record = {names[0]: "Which?", **write(options), names[1]: key}

    written = read({respell(name): cell for name, cell in record.items()}, keys=keys)

    plain = {"question": "Which?", "options": options, "answer": [options[place] for place in right]}
    assert written.question == read(plain).question


@settings(derandomize=True, deadline=None, max_examples=300, database=None)
@given(
    st.sampled_from(["text", "letter", "from-0", "from-1"]),
    st.lists(st.tuples(st.permutations(["0", "1", "2", "A", "B", "Mite"]), st.integers(0, 2)), max_size=5),
)
def test_a_file_keyed_in_one_way_is_never_misread(way, rows):
    def key(options, place):
        return {"text": options[place], "letter": LETTERS[place], "from-0": place, "from-1": place + 1}[way]

    records = [sheet_row(str(key(o, place)), o[:3]) | {"id": o[place]} for o, place in rows]

    reading = read(*records)

    assert all(parsed.question.answers == (parsed.question.id,) for parsed in reading.parsed)
    assert all(f"--keys {way}" in problem.message for problem in reading.problems)
    assert read(*records, keys=way).answers == [options[place] for options, place in rows]


NAMES = st.sampled_from(
    [
        *sorted(MAPPABLE),
        "A",
        "b",
        "B",
        "Option 1",
        "option2",
        "label",
        "text",
        "key",
        "photo",
        "Image 1",
        "question_type",
        "wrong answer 1",
        "path",
        "",
        "a.b",
        "options.text",
        "A,B",
        "\ud800",
    ]
)
PIECES = [
    *"AB12²٣[]{}()'\",;|.: \n\\\0\ud800麦",
    "A. ",
    "B. ",
    "true",
    "data:,",
    "data:;base64,",
    ".jpg",
    "0x",
    "1e999",
]
CELLS = st.recursive(
    st.lists(st.sampled_from(PIECES), max_size=6).map("".join)
    | st.sampled_from(
        [None, True, 1.5, Number("0"), Number("2"), Embedded(b"x"), "mcq", "t/f", *FIRST_TYPES]
    ),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=3) | inner.map(repr),
    max_leaves=5,
)
RECORDS = st.builds(
    dict.__or__,
    st.sampled_from([{}, OPEN, CHOICE, sheet_row("B")]),
    st.dictionaries(NAMES, CELLS, max_size=3),
)


@settings(derandomize=True, deadline=None, max_examples=600, database=None)
@given(
    st.lists(RECORDS, min_size=1, max_size=2),
    st.sampled_from([None, None, *FIRST_TYPES]),
    st.sampled_from([None, None, "text", "letter", "from-0"]),
    st.just({}) | st.dictionaries(st.sampled_from(sorted(MAPPABLE)), NAMES, max_size=2),
)
def test_no_record_raises_or_vanishes(records, kind, keys, columns):
    reading = read(*records, type=kind, keys=keys, columns=columns)

    lines = {problem.line for problem in reading.problems}
    assert None in lines or len(lines) + len(reading.parsed) == len(records)
    assert all(str(message).encode() for message in reading.problems + reading.notices)
    for question in (parsed.question for parsed in reading.parsed):
        assert question.type != "choice" or set(question.answers) <= set(question.options)
        assert "\0" not in question.posed
    is_header(list(records[0]), columns)
    for column in columns.values():
        cell_at(records[0], column)


ODD_TEXTS = st.text(st.sampled_from("aAB1. \n\0\ud800é麦"), max_size=5)
VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | ODD_TEXTS
    | st.sampled_from(sorted(FIRST_TYPES)),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(ODD_TEXTS, inner, max_size=2),
    max_leaves=4,
)
CHANGES = st.dictionaries(st.sampled_from([*sorted(FIELDS), "Answer", "image", "plot"]), VALUES, max_size=3)


@settings(derandomize=True, deadline=None, max_examples=300, database=None)
@given(st.sampled_from([OPEN, files.CHOICE]), CHANGES, st.sampled_from([None, *FIRST_TYPES]))
def test_any_record_is_refused_or_reads_back_from_its_layout(tmp_path_factory, base, change, override):
    folder = tmp_path_factory.getbasetemp()

    reading = read_rows(folder, base | change, override=override)

    assert bool(reading.rows) != bool(reading.problems)
    for row in reading.rows:
        written = json.dumps(layout_of(row), allow_nan=False, ensure_ascii=False)
        assert "\\u0000" not in written
        assert read_rows(folder, written).question == row.question


@settings(derandomize=True, deadline=None, database=None)
@given(st.binary(max_size=40))
def test_any_bytes_give_a_problem_that_can_be_printed(tmp_path_factory, data):
    problems = read_bytes(tmp_path_factory.getbasetemp(), data).problems

    assert problems
    assert all(str(problem).encode() for problem in problems)
