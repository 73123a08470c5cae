import random

import pytest

from cabbage_report.intervals import Moments, interval, over_repeats


def moments(clusters):
    sizes, totals = [len(scores) for scores in clusters], [sum(scores) for scores in clusters]

    def dot(left, right):
        return sum(a * b for a, b in zip(left, right, strict=True))

    return Moments(
        len(clusters), sum(sizes), sum(totals), dot(sizes, sizes), dot(totals, totals), dot(sizes, totals)
    )


@pytest.mark.parametrize(
    ("right", "asked", "wilson"),
    [(70, 100, (0.6042, 0.7811)), (0, 20, (0, 0.1611)), (20, 20, (0.8389, 1)), (1, 1, (0.2065, 1))],
)
def test_for_independent_answers_it_is_wilsons_interval(right, asked, wilson):
    assert interval(moments([[n < right] for n in range(asked)]), 0, 1) == pytest.approx(wilson, abs=1e-4)


@pytest.mark.parametrize("score", [1, 4.4, 5])
def test_like_scores_give_an_interval_with_width_inside_the_scale(score):
    low, high = interval(moments([[score]] * 10), 1, 5)

    assert 1 <= low <= score <= high <= 5
    assert high - low > 0.3


def repeated(draw, accuracy):
    ease = draw.betavariate(accuracy, 1 - accuracy)
    return [sum(draw.random() < ease for _ in range(5)) / 5]


def sharing_a_photo(draw, accuracy):
    ease = draw.betavariate(accuracy, 1 - accuracy)
    return [draw.random() < ease for _ in range(draw.randint(1, 4))]


def judged(draw, accuracy):
    return [draw.betavariate(4 * accuracy, 4 * (1 - accuracy))]


@pytest.mark.parametrize("accuracy", [0.5, 0.9])
@pytest.mark.parametrize("cluster", [repeated, sharing_a_photo, judged])
def test_it_covers_the_truth_about_95_times_in_100(cluster, accuracy):
    draw = random.Random(0)

    intervals = [interval(moments([cluster(draw, accuracy) for _ in range(100)]), 0, 1) for _ in range(1500)]

    assert 0.93 <= sum(low <= accuracy <= high for low, high in intervals) / len(intervals) <= 0.98


def test_the_papers_figure_needs_repeats():
    assert over_repeats([0.7]) is None
    assert over_repeats([0.6, 0.7, 0.8]) == pytest.approx((0.7, 1.96 * 0.1 / 3**0.5))
