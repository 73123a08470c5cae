"""Resuming reads no row and checks no result again, unless something that they rest on has changed."""

import os

import pytest
from PIL import Image

from cabbage_contracts.errors import InputError
from cabbage_ingest.images import store
from cabbage_ingest.planning import plans, staged_copies
from cabbage_ingest.scheduler import checkpoints
from tests.support.in_process import cli
from tests.support.model_server import Fails
from tests.support.planted import choice_rows, number, right_on_seven_in_ten

ROWS, REFUSED = 20, 17


def paint(path, colour):
    Image.new("RGB", (8, 8), colour).save(path)


def spy_on(monkeypatch, module, name):
    calls, function = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *given: calls.append(given) or function(*given))
    return calls


@pytest.fixture(autouse=True)
def small_runs_are_copied(monkeypatch):
    monkeypatch.setattr(staged_copies, "FEWEST_ROWS", ROWS)
    monkeypatch.setattr(store, "_SETTLED_SECONDS", -1)


def stop_a_run(lab, image):
    """Return a run that lacks one answer, and whose first row shows that image."""
    first, *rest = choice_rows(ROWS)
    lab.write([first | {"images": [image]}, *rest])
    lab.server.respond = lambda c: Fails(400, "No.") if number(c) == REFUSED else right_on_seven_in_ten(c)
    report = lab.run()
    assert report.status == "incomplete"
    lab.server.respond = right_on_seven_in_ten
    lab.take_calls()
    return report


@pytest.fixture
def stopped(lab):
    """A stopped run whose first row shows a folder of photos."""
    (lab.folder / "plot").mkdir()
    paint(lab.folder / "plot/leaf.png", "green")
    report = stop_a_run(lab, "plot")
    assert len(copies(lab)) == 1
    return report


def copies(lab):
    return list(lab.home.staged_questions.glob("*"))


def test_the_same_command_reads_and_checks_nothing_again(lab, stopped, monkeypatch):
    read, checked = (
        spy_on(monkeypatch, plans, "load_rows"),
        spy_on(monkeypatch, checkpoints, "withdraw_if_stale"),
    )

    report = lab.run()

    assert (read, checked, copies(lab)) == ([], [], [])
    assert list(map(number, lab.take_calls())) == [REFUSED]
    assert (report.run, report.status, report.results[0].mean) == (stopped.run, "complete", 0.7)


def test_the_copy_gives_a_log_that_lacks_the_questions_the_same_run(lab, stopped, monkeypatch):
    (copy,) = copies(lab)
    kept = copy.read_bytes()
    cli("delete", stopped.run, "--purge", "--yes")
    assert copies(lab) == []
    lab.cli("run quiz.jsonl --model openai/m --dry-run")  # It stores the photo again.
    copy.write_bytes(kept)
    read = spy_on(monkeypatch, plans, "load_rows")

    report = lab.run()

    assert (read, report.run, report.results[0].mean) == ([], stopped.run, 0.7)
    assert report.results[0].clusters == ROWS


def reword_in_place(lab):
    quiz = lab.folder / "quiz.jsonl"
    before = quiz.stat()
    quiz.write_text(quiz.read_text().replace("wrong", "Wrong", 1))
    os.utime(quiz, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize(
    "change",
    [
        reword_in_place,
        lambda lab: paint(lab.folder / "plot/leaf.png", "brown"),
        lambda lab: paint(lab.folder / "plot/stem.png", "brown"),
        lambda _: {"no_images": True},
    ],
    ids=["a question", "a photo", "a new photo", "a setting"],
)
def test_any_change_is_read_and_makes_another_run(lab, stopped, change):
    assert lab.run(**change(lab) or {}).run != stopped.run
    assert sorted(map(number, lab.take_calls())) == [0, REFUSED]


@pytest.mark.parametrize(
    ("image", "link", "target"),
    [("leaf.png", "leaf.png", "{}/leaf.png"), ("photos/leaf.png", "photos", "{}")],
    ids=["to a photo", "to its folder"],
)
def test_a_link_that_leads_elsewhere_makes_another_run(lab, image, link, target):
    for colour in ("green", "brown"):
        (lab.folder / colour).mkdir()
        paint(lab.folder / colour / "leaf.png", colour)
    (lab.folder / link).symlink_to(target.format("green"))
    stopped = stop_a_run(lab, image)
    assert len(copies(lab)) == 1

    (lab.folder / link).unlink()
    (lab.folder / link).symlink_to(target.format("brown"))

    assert lab.run().run != stopped.run


def test_a_second_match_for_a_moved_photo_is_noticed(lab):
    for folder in ("old", "new"):
        (lab.folder / folder).mkdir()
    paint(lab.folder / "old/leaf.png", "green")
    stop_a_run(lab, "leaf.png")

    paint(lab.folder / "new/leaf.png", "brown")

    with pytest.raises(InputError, match="could be"):
        lab.run()


@pytest.mark.parametrize(
    "damage",
    [
        lambda lab: next(path for path in lab.home.blobs.rglob("*") if path.is_file()).unlink(),
        lambda lab: copies(lab)[0].write_bytes(copies(lab)[0].read_bytes()[:5000]),
    ],
    ids=["a stored photo", "the copy"],
)
def test_what_the_home_has_lost_is_made_again(lab, stopped, damage, monkeypatch):
    damage(lab)
    read = spy_on(monkeypatch, plans, "load_rows")

    report = lab.run()

    assert (len(read), report.run, report.status) == (1, stopped.run, "complete")
