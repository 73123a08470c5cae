"""What a file of rows is: which benchmark's task, if any, and where its photos lie."""

from dataclasses import replace
from pathlib import Path

from cabbage_infra.errors import InputError
from cabbage_infra.home import Home
from cabbage_ingest.archives import is_archive, unpacked
from cabbage_ingest.cells import storable
from cabbage_ingest.hub import DataSet, open_local
from cabbage_ingest.layouts import agmmu, cabbage_rows
from cabbage_ingest.suites import built_in_tasks
from cabbage_ingest.tasks import ReadOptions, Task


def task_of_file(file: Path, options: ReadOptions, *, trusted: bool = True) -> Task:
    task = Task(storable(file.stem), (file,), trusted=trusted)
    return with_image_folders(recognised(task, options), open_local(file.parent), options)


def recognised(task: Task, options: ReadOptions) -> Task:
    """A file of a benchmark's rows is asked as that benchmark's task is."""
    first, name = task.first_record(options), f"cabbage/{task.name}"
    if agmmu.fits(first):
        name = "agmmu/choice" if options.rules.type in (None, "choice") else "agmmu/open"
    elif not (cabbage_rows.fits(first) and name in built_in_tasks()):
        return task
    return as_built_in(task, name, options)


def as_built_in(task: Task, name: str, options: ReadOptions) -> Task:
    """Read as another type, it is no longer the task that a paper reports on."""
    recipe = built_in_tasks()[name]
    return replace(task, recipe=recipe, benchmark=name if options.rules.type in (None, recipe.type) else None)


def is_another_table(task: Task, options: ReadOptions) -> bool:
    first = task.first_record(options)
    is_our_own = task.files[0].suffix.lower() == ".jsonl"
    return bool(first) and not is_our_own and not task.is_header(options, list(first))


def with_image_folders(task: Task, data: DataSet, options: ReadOptions) -> Task:
    if options.images == "left_off":
        return task
    named = options.image_source or next(filter(None, (_place(data, n) for n in task.recipe.images)), None)
    if task.recipe.images and not named and not agmmu.fits(task.first_record(options)):
        raise InputError(f"The images of {task.name} should be in {data.folder / task.recipe.images[0]}.")
    folders = [as_folder(named, options)] if named else []
    searched = tuple(dict.fromkeys([*folders, task.files[0].parent, data.folder]))
    return replace(task, image_folders=searched, has_photo_folder=bool(named))


def as_folder(path: Path, options: ReadOptions) -> Path:
    if path.is_dir():
        return path
    if not (is_archive(path) and path.is_file()):
        raise InputError(f"{path} is not a folder, nor a zip or tar file.")
    return unpacked(path, Home.from_env(options.env).unpacked_archives)


def _place(data: DataSet, name: str) -> Path | None:
    if (data.folder / name).exists():
        return data.folder / name
    return data.file(name) if is_archive(Path(name)) else None
