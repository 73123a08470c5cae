from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cabbage_contracts.questions import Question
from cabbage_ingest.shuffling import shown_options

CROPS = ("oats", "rye", "maize")


def question(*options, text="?"):
    return Question(id="q", type="choice", text=text, options=options, answers=options[:1])


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.integers(2, 26), st.integers())
def test_over_the_repeats_every_option_takes_every_place_once(count, seed):
    asked = question(*(f"crop {n}" for n in range(count)))

    orders = [shown_options(asked, seed, repeat) for repeat in range(1, count + 1)]

    assert all(sorted(line) == sorted(asked.options) for line in (*orders, *zip(*orders, strict=True)))


def test_the_right_option_is_spread_evenly_and_follows_the_seed():
    asked = [question(*CROPS, "rice", text=f"{n}?") for n in range(2000)]

    places = Counter(shown_options(each, 0, 1).index("oats") for each in asked)

    assert all(440 < places[place] < 560 for place in range(4))
    assert sum(shown_options(each, 0, 1) == shown_options(each, 1, 1) for each in asked) < 130


@pytest.mark.parametrize(
    "last",
    ["All of the above", "None of the above.", "none of these", "Both", "Todas as anteriores", "以上都不对"],
)
def test_an_option_about_all_the_others_stays_last(last):
    orders = [shown_options(question(*CROPS, last), 0, repeat) for repeat in (1, 2, 3)]

    assert {order[-1] for order in orders} == {last}
    assert {order[0] for order in orders} == set(CROPS)


@pytest.mark.parametrize(
    "options",
    [
        (*CROPS, "A and B"),
        (*CROPS, "Both (a) and (c)"),
        (*CROPS, "a, b and c"),
        (*CROPS, "Only B"),
        (*CROPS, "Both a and b are true"),
        (*CROPS, "a) and b)"),
        (*CROPS, "1 and 2"),
        (*CROPS, "Both of the first two"),
        (*CROPS, "Options 1 and 3"),
        (*CROPS, "The two above"),
        (*CROPS, "A和B"),
        ("oats", "rye", "Both of the above", "maize"),
        ("Vitamins A and D", "Vitamins B and C", "Both A and B"),
    ],
)
def test_options_that_point_at_places_keep_the_stored_order(options):
    assert {shown_options(question(*options), seed, 2) for seed in range(5)} == {options}


@pytest.mark.parametrize(
    "option",
    [
        "Vitamin A",
        "A fungus and a virus",
        "Above 30 °C",
        "All leaves",
        "N and K",
        "Only a fungus",
        "2 and 3 weeks",
    ],
)
def test_ordinary_options_move(option):
    assert len({shown_options(question(*CROPS, option), 0, repeat)[-1] for repeat in range(1, 5)}) == 4


@pytest.mark.parametrize(
    "options",
    [
        ("1, 2, 3", "2, 1, 3", "3, 1, 2"),
        ("B, A, C", "C, A, B", "A, C, B"),
        ("Water well", "Mulch", "Pull any weeds and burn them"),
    ],
)
def test_orderings_of_steps_and_ordinary_sentences_are_shuffled(options):
    assert {shown_options(question(*options), 0, repeat)[-1] for repeat in (1, 2, 3)} == set(options)
