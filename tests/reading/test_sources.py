import pytest

from cabbage_infra.errors import InputError
from cabbage_ingest.sources import Task, resolve
from tests.reading.files import read_task


@pytest.fixture
def folder(tmp_path, monkeypatch):
    for name in (
        "a/weeds.jsonl",
        "a/pests.JSONL",
        "a/._weeds.jsonl",
        "a/notes.txt",
        "b/weeds.jsonl",
        "c/x.csv",
    ):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_a_folder_gives_its_visible_files_in_order(folder):
    assert resolve(["a"], folder) == [
        Task("pests", folder / "a/pests.JSONL"),
        Task("weeds", folder / "a/weeds.jsonl"),
    ]


def test_a_file_named_twice_counts_once(folder):
    (folder / "link.jsonl").symlink_to("a/weeds.jsonl")

    tasks = resolve(["a/weeds.jsonl", "a", "b/../a/weeds.jsonl", "link.jsonl"], folder)

    assert [task.name for task in tasks] == ["weeds", "pests"]


def test_two_files_cannot_share_a_task_name(folder):
    with pytest.raises(InputError, match=r"a/weeds.jsonl and .*b/weeds.jsonl would both be the task 'weeds'"):
        resolve(["a", "b"], folder)


@pytest.mark.parametrize("source", ["missing.jsonl", "c/x.csv", "c", "starter/roots", ""])
def test_a_source_that_cannot_be_used_is_told_what_can(folder, source):
    with pytest.raises(InputError, match=r"JSON Lines file .* starter/leaves"):
        resolve([source], folder)


def test_an_existing_path_wins_over_the_suite(folder):
    (folder / "b").rename(folder / "starter")

    assert [task.name for task in resolve(["starter", "starter/short"], folder)] == ["weeds", "starter/short"]


def test_a_file_that_has_gone_is_a_problem(folder):
    assert "can't be read" in read_task(Task("gone", folder / "gone.jsonl")).problem
