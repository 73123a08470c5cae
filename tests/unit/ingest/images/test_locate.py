import os
import unicodedata

import pytest
from hypothesis import given, settings, strategies as st

from cabbage_ingest.images import index
from cabbage_ingest.images.locate import ImageFinder
from cabbage_ingest.images.references import ImageFile
from cabbage_ingest.readers.cells import BadRowError
from cabbage_ingest.readers.records import Embedded


@pytest.fixture
def root(tmp_path):
    (tmp_path / "trial").mkdir()
    return tmp_path / "trial"


def put(root, *names, content=None):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(content or name)
    return ImageFinder([root])


def fault(finder, reference):
    with pytest.raises(BadRowError) as caught:
        finder.find([reference])
    (message,) = caught.value.args
    return message


def names(files):
    return [file.name for file in files]


@pytest.mark.parametrize(
    "written",
    [
        "photos/a b.jpg",
        ".\\photos\\a b.jpg",
        '"photos/a b.jpg"',
        "\u201cphotos/a b.jpg\u201d ",
        "../trial/photos/a b.jpg",
        "{root}/photos/a b.jpg",
        "file://{root}/photos/a%20b.jpg",
        "file://localhost{root}/photos/a b.jpg",
        "~/trial/photos/a b.jpg",
    ],
)
def test_a_path_is_found_however_it_is_written(root, monkeypatch, written):
    monkeypatch.setenv("HOME", str(root.parent))
    finder, written = put(root, "photos/a b.jpg"), written.format(root=root)

    assert finder.find([written]) == (ImageFile(written, root / "photos/a b.jpg"),)
    assert (finder.loosely, finder.example) == (0, None)


@pytest.mark.parametrize("confined", [False, True])
@pytest.mark.parametrize(
    "name",
    ["a.jpg", "in/a.jpg", "linked/a.jpg", "near.jpg", "far.jpg", "out/own.jpg", "in", "loop/a.jpg", "b.jpg"],
)
def test_a_simple_name_is_found_as_any_other_is(root, monkeypatch, name, confined):
    put(root.parent, "own.jpg", "second/a.jpg", "second/b.jpg", "trial/a.jpg", "trial/in/a.jpg")
    links = {"linked": "in", "near.jpg": "a.jpg", "far.jpg": "../own.jpg", "out": "..", "loop": "loop"}
    for link, target in links.items():
        (root / link).symlink_to(target)

    def found():
        try:
            return ImageFinder([root, root.parent / "second"], confined=confined).find([name])
        except BadRowError as error:
            return error.args

    quickly = found()
    monkeypatch.setattr(ImageFinder, "_plainly", lambda *_: None)
    assert quickly == found()


def test_a_name_may_really_hold_a_backslash_or_a_quote(root):
    files = put(root, "a\\b.jpg", "a/b.jpg", "'c.jpg", "c.jpg").find(["a\\b.jpg", "'c.jpg"])

    assert [file.path.name for file in files] == ["a\\b.jpg", "'c.jpg"]


def test_folders_are_searched_in_order(root):
    put(root, "one/a.jpg", "two/a.jpg", "two/b.jpg")

    files = ImageFinder([root / "one", root / "two"]).find(["a.jpg", "b.jpg", "A.JPG"])

    assert [file.path for file in files] == [root / "one/a.jpg", root / "two/b.jpg", root / "one/a.jpg"]


def test_a_folder_gives_its_images_in_numeric_order(root):
    clutter = ["Thumbs.db", "._2.jpg", "notes.txt", "2.mov", "old.jpg/1.jpg"]
    finder = put(root / "plot", "10.jpg", "2.HEIC", "leaf 2.png", "Leaf.png", *clutter)

    assert names(ImageFinder([root]).find(["plot/"])) == [
        "plot/2.HEIC", "plot/10.jpg", "plot/Leaf.png", "plot/leaf 2.png"
    ]  # fmt: skip
    assert len(finder.find(["."])) == 4


def test_each_fault_of_a_row_is_named(root):
    finder = put(root, "a.jpg", "empty/Thumbs.db")
    os.mkfifo(root / "pipe.jpg")

    with pytest.raises(BadRowError) as caught:
        finder.find(["gone.jpg", "a.jpg", "empty", "pipe.jpg", '""', "x" * 5000])

    causes = ["'gone.jpg' is not a file", "has no images", "a pipe", "not a file name", "is not a file"]
    assert all(cause in message for cause, message in zip(causes, caught.value.args, strict=True))


@pytest.mark.parametrize(
    ("written", "meant", "others"),
    [
        ("Photos/img_1.jpg", "photos/IMG_1.JPG", ["IMG_1.JPG"]),
        ("café.jpg", unicodedata.normalize("NFD", "CAFÉ.jpg"), []),
        ("IMG_1", "photos/IMG_1.heic", ["IMG_10.heic", "IMG_1.mov"]),
        ("plot 1.2", "plot 1.2.jpg", ["plot 1.jpg"]),
        ("a.jpg", "a.jpg.jpg", []),
        ("a.jpg", "june/rust/a.jpg", ["__MACOSX/a.jpg", ".trash/a.jpg", "a.png"]),
        ("C:\\Users\\Ann\\Pictures\\a.jpg", "field/a.jpg", []),
        ("file:///D:/Season%202/a.jpg", "a.jpg", []),
        ("D:\\Season 2\\healthy\\1.jpg", "sorted/healthy/1.jpg", ["sorted/rust/1.jpg", "1.jpg"]),
        ("/mnt/old/maize/rust/1.jpg", "maize/rust/1.jpg", ["wheat/rust/1.jpg", "rust/1.jpg"]),
        ("./images/77/77_1.png", "copied_images/77/77_1.png", []),
        ("../photos/a.jpg", "photos/a.jpg", []),
        ("visit/a.jpg", "photos/a.jpg", []),
        ("/old/7/1.jpg", "7/1.jpg", [f"{number}/1.jpg" for number in range(8, 40)]),
    ],
)
def test_a_path_from_another_machine_finds_the_one_file_that_fits(root, written, meant, others):
    finder = put(root, meant, *others)

    assert finder.find([written, written]) == (ImageFile(written, root / meant),) * 2
    assert finder.loosely == 2
    assert finder.example == (written, root / meant)


def test_a_moved_folder_is_found_too(root):
    assert names(put(root, "images/Plot 7/a.jpg").find(["E:\\plot 7\\"])) == ["E:\\plot 7/a.jpg"]


@pytest.mark.parametrize(
    ("written", "present"),
    [
        ("healthy/1.jpg", ["rust/1.jpg"]),
        ("healthy/1.jpg", ["1.jpg"]),
        ("/old/healthy/1.jpg", ["rust/1.jpg"]),
        ("/old/healthy/1.jpg", ["1.jpg", "healthy/2.jpg"]),
        ("/old/healthy/images/1.jpg", ["rust/images/1.jpg"]),
        ("maize/rust/1.jpg", ["wheat/rust/1.jpg"]),
        ("/old/maize/rust/1.jpg", ["wheat/rust/1.jpg", "maize/rust/2.jpg"]),
        ("1.jpg", ["1.png"]),
    ],
)
def test_a_namesake_of_another_class_is_pointed_out_but_never_taken(root, written, present):
    assert f"if {present[0]!r} is meant" in fault(put(root, *present), written)


def test_two_classes_never_share_the_file_that_survived_a_merge(root):
    finder = put(root, "photos/1.jpg")
    finder.find(["/old/healthy/1.jpg"])

    assert "already stands for the one in 'healthy'" in fault(finder, "/old/rust/1.jpg")


def test_several_fits_are_named(root):
    finder = put(root, "healthy/1.jpg", "rust/1.jpg", "a.jpg", "a.png")

    assert "could be 'healthy/1.jpg' or 'rust/1.jpg'" in fault(finder, "1.jpg")
    assert "could be 'a.jpg' or 'a.png'" in fault(finder, "a")
    assert finder.loosely == 0


def test_a_search_that_was_cut_short_does_not_guess(root, monkeypatch):
    monkeypatch.setattr(index, "MAX_ENTRIES", 4)
    finder = put(root, "top.jpg", "a/1.jpg", "b/1.jpg")

    assert finder.find(["TOP.jpg"])[0].path == root / "top.jpg"
    assert "is not a file" in fault(finder, "1.jpg")
    assert "the search stopped" in fault(finder, "2.jpg")


def test_linked_folders_are_searched_and_loops_end(root):
    put(root.parent / "disk", "a.jpg")
    (root / "photos").symlink_to(root.parent / "disk")
    (root / "again").symlink_to(root)
    (root / "loop.jpg").symlink_to("loop.jpg")

    assert ImageFinder([root]).find(["a.jpg"])[0].path == root.parent / "disk/a.jpg"


@pytest.mark.parametrize(
    "written",
    [
        "../own.jpg",
        "..\\own.jpg",
        "..",
        "{}/own.jpg",
        "file://{}/own.jpg",
        "~/own.jpg",
        "link.jpg",
        "out/own.jpg",
    ],
)
def test_untrusted_rows_stay_inside_their_folder(root, monkeypatch, written):
    monkeypatch.setenv("HOME", str(root.parent))
    put(root.parent, "own.jpg")
    (root / "link.jpg").symlink_to(root.parent / "own.jpg")
    (root / "out").symlink_to(root.parent)

    assert "leads outside" in fault(ImageFinder([root], confined=True), written.format(root.parent))


def test_untrusted_rows_get_no_outside_file_by_folder_or_id(root):
    put(root.parent, "own.jpg", "trial/7/inside.jpg")
    (root / "7/link.jpg").symlink_to(root.parent / "own.jpg")
    (root / "8.jpg").symlink_to(root.parent / "own.jpg")
    finder = ImageFinder([root], confined=True)

    assert names(finder.find(["7"])) == names(finder.named_after("7")) == ["7/inside.jpg"]
    assert finder.named_after("8") == ()


def test_a_data_set_is_asked_only_for_plain_relative_names_that_are_not_here(root):
    put(root.parent, "blob", "trial/here.jpg")
    asked = []
    finder = ImageFinder([root], confined=True, fetch=lambda name: asked.append(name) or root.parent / "blob")

    assert finder.find(["here.jpg", ".\\images\\a.jpg"])[1].path == root.parent / "blob"
    for written in ("../a.jpg", "/a.jpg", "C:\\a.jpg"):
        fault(finder, written)
    assert asked == ["images/a.jpg"]


def test_an_embedded_image_keeps_its_name_or_is_named_by_its_hash():
    assert ImageFinder([]).find([Embedded(b"abc"), Embedded(b"abc", "leaf.png")]) == (
        ImageFile("embedded-ba7816bf8f01", data=b"abc"),
        ImageFile("leaf.png", data=b"abc"),
    )


def test_a_url_is_taken_only_on_request():
    url = "https://ann:secret@photos.invalid/a.jpg?signature=secret"

    message = fault(ImageFinder([]), url)

    assert "'https://photos.invalid/a.jpg' is a URL; add --fetch-images" in message
    assert ImageFinder([], urls=True).find([url]) == (ImageFile(url),)
    assert "only http and https" in fault(ImageFinder([], urls=True), "s3://bucket/a.jpg")


def test_a_row_may_have_a_hundred_images(root):
    finder = put(root, *(f"7/{number}.jpg" for number in range(100)))

    assert len(finder.find(["7"])) == 100
    with pytest.raises(BadRowError, match="101 images, and the limit is 100"):
        finder.find(["7", "7/1.jpg"])


@pytest.mark.parametrize(
    ("id", "its", "others"),
    [
        (
            "7",
            ["7.jpg", "7-1.jpg", "7_2.png", "7 (3).JPG", "7-10.jpg"],
            ["77_1.png", "17.jpg", "7.txt", "7a.jpg"],
        ),
        ("77", ["copied_images/77/77_2.png", "copied_images/77/77_3.png"], ["copied_images/7/7_1.png"]),
        ("7", ["7/IMG_9.jpg", "7/IMG_10.jpg"], ["rust/7.jpg", "7/Thumbs.db"]),
        ("7", [], ["7_1/7_1.jpg", "7_1/7_1_2.jpg", "7/notes.txt"]),
        ("7_1", ["7_1/7_1.jpg", "7_1/7_1_2.jpg"], ["7/7_1.jpg"]),
        ("1", [], ["77/1.jpg"]),
        ("7", ["copied_images/7/7_1.png", "images/7-2.jpg"], ["images/7-1.jpg"]),
        ("7", ["7.jpg"], ["small/7.jpg"]),
        ("q7", ["rust/Q7.jpg"], []),
        ("aB", ["aB.jpg"], ["Ab-2.jpg"]),
        *((id, [], ["7.jpg", "a/7.jpg"]) for id in ("", ".", "..", "../trial", "*", "a/7", "\0", "7" * 5000)),
    ],
    ids=lambda value: str(value)[:20],
)
def test_an_id_gets_the_photos_named_after_it(root, id, its, others):
    assert put(root, *its, *others).named_after(id) == tuple(ImageFile(name, root / name) for name in its)


def test_an_id_with_a_photo_in_two_class_folders_is_a_fault_unless_they_are_copies(root):
    put(root, "healthy/8.jpg", "rust/8.jpg", content="same")
    finder = put(root, "healthy/7.jpg", "rust/7.jpg")

    assert names(finder.named_after("8")) == ["healthy/8.jpg"]
    with pytest.raises(BadRowError, match=r"'healthy/7\.jpg' or 'rust/7\.jpg'"):
        finder.named_after("7")


PIECES = [
    "/",
    "\\",
    "..",
    ".",
    "~",
    "a",
    "A.jpg",
    "own.jpg",
    "out",
    "file://",
    "%2e",
    "%00",
    "C:",
    '"',
    "\ud800",
]


def test_any_untrusted_text_gives_files_inside_or_a_fault(root):
    put(root.parent, "own.jpg", "trial/a/a.jpg")
    (root / "out").symlink_to(root.parent)
    finder = ImageFinder([root], confined=True)

    @settings(derandomize=True, deadline=None, database=None, max_examples=500)
    @given(st.lists(st.sampled_from(PIECES), max_size=6).map("".join))
    def check(text):
        try:
            files = finder.named_after(text) + finder.find([text])
        except BadRowError as error:
            assert all(";" in message for message in error.args)
        else:
            assert {file.path for file in files} == {root / "a/a.jpg"}

    check()
