"""Which rows count as one piece of evidence."""

import asyncio
from itertools import combinations
from random import Random

import pytest
from hypothesis import given, settings, strategies as st

from cabbage_contracts.values.base import digest
from cabbage_contracts.values.manifests import PlannedQuestion
from cabbage_contracts.values.questions import Image, Question
from cabbage_ingest.planning.clusters import staged_clusters, stored_clusters
from cabbage_ingest.questions.clusters import cluster_of
from tests.unit.ingest.builders.identifying import build


def question(*shown, text="?", **more):
    images = tuple(Image(blob=digest("blob", name), original=digest(name), name=str(name)) for name in shown)
    return Question(**{"id": "q", "type": "short", "text": text, "answers": ("a",), "images": images} | more)


def numbers(**tasks):
    rows = [(task, each, ()) for task, questions in tasks.items() for each in questions]
    return list(staged_clusters(rows, imported=False))


def of_views(views):
    return numbers(quiz=[question(*view, text=f"{n}?") for n, view in enumerate(views)])


def partition(clusters):
    return [clusters.index(cluster) for cluster in clusters]


async def streamed(rows, clusters):
    for row, ((task, asked, _), cluster) in enumerate(zip(rows, clusters, strict=True)):
        yield PlannedQuestion(row=row, task=task, line=row + 1, cluster=cluster, question=asked)


def test_names_photos_and_prompts_join_through_chains():
    rows = [
        question("a", cluster="plot 1"),
        question("b"),
        question("c", cluster="plot 1"),
        question("c", "d"),
        question(text="Why?"),
        question(text="Why?", id="again"),
        question(text="How?", cluster="plot 2"),
    ]

    assert numbers(quiz=rows) == [0, 1, 0, 0, 4, 4, 6]


@pytest.mark.parametrize(
    "beside",
    [
        lambda n: ["chart"],
        lambda n: ["chart", "logo"],
        lambda n: ["chart"] if n % 3 == 0 else [],
        lambda n: ["chart"] if n < 50 else [],
        lambda n: ["chart", "logo"] if n % 3 == 0 else ["logo"],
        lambda n: [name for name, shown in (("chart", n < 60), ("map", n >= 40)) if shown],
        lambda n: [f"back of {n}", "chart"],
    ],
)
def test_an_image_beside_each_rows_own_photo_joins_nothing(beside):
    assert of_views([n, *beside(n)] for n in range(100)) == list(range(100))


def test_a_chart_leaves_the_questions_about_each_photo_together():
    views = [[n // 5, "chart"] if n % 5 else [n // 5] for n in range(40)]

    assert of_views(views) == [n - n % 5 for n in range(40)]


@pytest.mark.parametrize(
    "view",
    [
        lambda n: ["chart"],
        lambda n: ["chart", "logo"],
        lambda n: ["chart"] if n < 40 else [],
        lambda n: ["chart"] if n < 40 else [n],
        lambda n: ["chart"] if n < 10 else [n, "chart"],
    ],
)
def test_a_chart_that_is_all_that_its_rows_show_joins_nothing(view):
    assert of_views(map(view, range(100))) == list(range(100))


def test_a_prompt_that_is_repeated_beside_a_chart_is_one_cluster():
    rows = [question("chart", text=f"{n // 2}?") for n in range(60)]

    assert numbers(quiz=rows) == [n - n % 2 for n in range(60)]


@pytest.mark.parametrize("sizes", [(50, 50), (60, 20, 20), (19, 1, 1)])
def test_many_questions_about_each_of_a_few_photos_are_a_cluster_for_each(sizes):
    photos = [name for name, size in enumerate(sizes) for _ in range(size)]

    assert of_views([name] for name in photos) == partition(photos)


@pytest.mark.parametrize(
    "views",
    [
        ["a"] * 15,
        ["abc", "cba", "bca"] * 5,
        [*"abcdefgh", "abcdefgh"],
        [*"abcdefgh", *combinations("abcdefgh", 2), *combinations("abcdefgh", 3)],
        [(n, n + 1) for n in range(30)],
        [("a", f"chart {n}") for n in range(2)],
    ],
)
def test_questions_about_one_photo_or_one_set_of_photos_are_one_cluster(views):
    assert set(of_views(views)) == {0}


@pytest.mark.parametrize("beside", [[], ["chart"]])
@pytest.mark.parametrize(
    "sizes",
    [[5] * 12, [8] * 10, [25] * 4, [30] * 3, [40, *[10] * 6], [30, *[2] * 35], [60, 20, 20], [8, *[1] * 92]],
)
def test_a_plant_shown_whole_beside_each_of_its_close_ups_is_one_cluster(sizes, beside):
    plants = [plant for plant, size in enumerate(sizes) for _ in range(size)]

    assert of_views([f"plant {plant}", n, *beside] for n, plant in enumerate(plants)) == partition(plants)


def test_two_images_that_split_a_task_between_them_are_subjects():
    assert of_views([f"plant {n % 2}", n] for n in range(80)) == [0, 1] * 40


def test_a_chart_beside_half_of_the_plants_leaves_each_plant_a_cluster():
    views = [[f"plant {n // 8}", n, *(["chart"] if n < 48 else [])] for n in range(96)]

    assert of_views(views) == [n - n % 8 for n in range(96)]


def test_many_questions_about_one_photo_of_a_large_task_are_one_cluster():
    assert of_views([max(n, 19)] for n in range(200)) == [0] * 20 + list(range(20, 200))


def among_photos(n, right, wrong, own=(), label="Image {}", **more):
    """A question whose options are photos. The right one takes each place in turn."""
    offered = [*wrong[: n % 4], right, *wrong[n % 4 :]]
    options = tuple(label.format(len(own) + place) for place in range(1, len(offered) + 1))
    answers = (options[offered.index(right)],)
    return question(*own, *offered, text=f"{n}?", type="choice", options=options, answers=answers, **more)


@pytest.mark.parametrize("label", ["Image {}", "<image {}>", "The leaf in <image {}>"])
@pytest.mark.parametrize("pool", [range(100, 300), range(100), range(100, 104)])
def test_photos_that_are_only_wrong_options_join_nothing(pool, label):
    wrong = [Random(n).sample([each for each in pool if each != n // 2], 3) for n in range(100)]

    rows = [among_photos(n, n // 2, wrong[n], label=label) for n in range(100)]

    assert numbers(quiz=rows) == [n - n % 2 for n in range(100)]


def test_questions_that_choose_among_the_same_photos_are_one_cluster():
    rows = [
        among_photos(n, n, [each for each in range(n - n % 4, n - n % 4 + 4) if each != n]) for n in range(40)
    ]

    assert numbers(quiz=rows) == [n - n % 4 for n in range(40)]


def test_a_scale_of_photos_that_every_row_chooses_from_joins_nothing():
    rows = [among_photos(n, "abcd"[n % 4], "abcd".replace("abcd"[n % 4], ""), own=[n]) for n in range(100)]

    assert numbers(quiz=rows) == list(range(100))


def test_named_clusters_prevail_over_an_image_in_common_but_not_over_the_same_view():
    rows = [question(n, f"chart {n % 4}", text=f"{n}?", cluster=str(n)) for n in range(40)]
    rows.append(question("chart 1", 5, text="Again?", cluster="other"))

    assert numbers(quiz=rows) == [*range(40), 5]
    assert numbers(quiz=[among_photos(n, "a", [n], cluster=str(n)) for n in range(3)]) == [0, 0, 0]


@pytest.mark.parametrize(
    "cell", ["N/A", "n.a.", "-", "--", "\u2014", "?", "none", "Unknown", "<NA>", "not known"]
)
def test_a_placeholder_names_no_cluster(cell):
    assert cluster_of({"cluster": cell}, None) is None
    assert cluster_of({"Farm": cell}, "Farm") is None


@pytest.mark.parametrize("cell", ["0", "-1", "N", "NA-1", "unknown 2", "Nando"])
def test_a_name_that_is_like_a_placeholder_is_a_cluster(cell):
    assert cluster_of({"cluster": cell}, None) == cell


def test_one_file_prepared_at_two_sizes_is_one_photo():
    small = question("a", "b").images[0].model_copy(update={"blob": digest("small")})

    assert numbers(quiz=[question("a"), question(images=(small, *question("b").images))]) == [0, 0]


def test_tasks_share_numbers_where_that_merges_nothing():
    first, second = [question("a"), question("b")], [question("c"), question("b"), question(cluster="x")]
    both = [question("a", "c"), question("d", cluster="x")]

    assert numbers(first=first, second=second, both=both) == [0, 1, 0, 1, 4, 0, 4]
    assert numbers(single=first, multi=[question("a", "b")]) in ([0, 1, 0], [0, 1, 1])


def test_a_chart_shares_no_number_between_tasks():
    tasks = {task: [question(f"{task} {n}", "chart") for n in range(10)] for task in ("rust", "blight")}

    assert numbers(**tasks) == list(range(20))


ROWS = st.builds(
    lambda shown, text, cluster: question(*shown, text=text, cluster=cluster),
    st.lists(st.integers(0, 15), max_size=3),
    st.sampled_from("abcdef"),
    st.none() | st.sampled_from("123"),
)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.lists(ROWS, min_size=1, max_size=12), min_size=2, max_size=4))
def test_a_tasks_clusters_depend_on_its_own_rows_alone_and_a_stored_run_gives_the_same(tasks):
    rows = [(f"task {n}", each, ()) for n, task in enumerate(tasks) for each in task]

    together = list(staged_clusters(rows, imported=False))

    start = 0
    for task in tasks:
        assert partition(together[start : start + len(task)]) == numbers(alone=task)
        assert partition(numbers(alone=task[::-1])[::-1]) == numbers(alone=task)
        start += len(task)
    assert list(asyncio.run(stored_clusters(streamed(rows, [0] * start), imported=False))) == together


def test_a_stored_import_keeps_the_clusters_of_its_absent_photos():
    rows = [("quiz", question(absent_images=2), [f"{n // 2}.jpg", "chart.jpg"]) for n in range(20)]

    staged = list(staged_clusters(rows, imported=True))

    assert staged == [n - n % 2 for n in range(20)]
    assert list(asyncio.run(stored_clusters(streamed(rows, staged), imported=True))) == staged


@pytest.mark.parametrize("columns", [("crop", "specimen"), ("Common name", "Plant ID")])
def test_a_built_question_names_its_specimen_and_its_metadata_does_too(tmp_path, columns):
    labels = [dict(zip(columns, (("oat", "rye")[n // 6], n // 3 % 2), strict=True)) for n in range(12)]
    _, tasks = build(tmp_path, labels)
    rows = [row for task in ("common_name_open", "common_name_open_multi") for row in tasks[task]]

    bare = [question(text=row["id"], metadata=row["metadata"]) for row in rows]

    assert {row["cluster"] for row in rows} == {"oat/0", "oat/1", "rye/0", "rye/1"}
    assert numbers(quiz=bare) == partition([row["cluster"] for row in rows])
