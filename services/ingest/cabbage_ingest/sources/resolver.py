"""From what the user typed to tasks: their files, the benchmark that they belong to, and their photos."""

import logging
import os
import re
import shlex
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from cabbage_contracts.errors import InputError, near_match
from cabbage_contracts.rules.question_types import QUESTION_TYPES, QuestionType
from cabbage_infra.extras import EXTRAS, has_extra, install_command, require_extra
from cabbage_ingest.benchmarks import starter
from cabbage_ingest.benchmarks.benchmark import Benchmark
from cabbage_ingest.benchmarks.layout import PlainTable
from cabbage_ingest.benchmarks.registry import (
    LAYOUTS,
    built_in_suites,
    built_in_tasks,
    layout_for,
    layout_of_results,
    task_of_results,
)
from cabbage_ingest.benchmarks.suites import TaskConfig, load_suite
from cabbage_ingest.images.references import IMAGE_NAME
from cabbage_ingest.readers.cells import storable
from cabbage_ingest.readers.files import SUFFIXES
from cabbage_ingest.sources import agri
from cabbage_ingest.sources.archives import is_archive
from cabbage_ingest.sources.class_folders import class_folders_in
from cabbage_ingest.sources.hub.local import DataSet
from cabbage_ingest.sources.loader import has_images
from cabbage_ingest.sources.suite_files import files_in, files_of
from cabbage_ingest.sources.tasks import ReadOptions, Task

_SUPPORTED = (
    "A source is a CSV, TSV, xlsx, JSON, JSON Lines or Parquet file, a folder or archive of them, "
    "a folder with a folder of photos for each class, "
    "a suite file (.toml), hf:OWNER/NAME, or a suite or task that `cabbage suites` lists."
)
_HUB_NAME = re.compile(
    r"(?:hf:(?://datasets/)?|https://huggingface\.co/datasets/)(?P<name>[^@]+?)/?(?:@(?P<revision>.+))?"
)
_BARE_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_log = logging.getLogger("cabbage")


def resolve_sources(
    sources: Sequence[str], options: ReadOptions, scratch: Path, *, judged: bool = True
) -> list[Task]:
    """Return the tasks that the sources name, in order. Those that code generates go into `scratch`.

    Unless `judged`, a suite's tasks that need a judge are left out, before anything is fetched for them.
    """
    resolver = _Resolver(options, scratch, judged)
    by_name: dict[str, Task] = {}
    seen: set[object] = set()
    for source in sources:
        found = resolver.tasks_of(source)
        for task in (part for each in found for part in _parts_of(each, options) or [each]):
            # Unlike Path.resolve, realpath doesn't raise on a loop of links.
            files = tuple(map(os.path.realpath, [task.folder] if task.folder else task.files))
            shares_files = task.data or task.folder or task.recipe.where
            if (identity := (files, task.name if shares_files else None)) in seen:
                continue
            seen.add(identity)
            if (other := by_name.setdefault(task.name, task)) is not task:
                raise InputError(
                    f"{other.folder or other.files[0]} and {task.folder or task.files[0]} would "
                    f"both be the task {task.name!r}. Rename one."
                )
    if not any(task.data for task in by_name.values()):
        flags = {"--data": options.local_copy, "--revision": options.revision}
        if not any(task.folder for task in by_name.values()):
            flags["--split"] = options.split
        if unused := [flag for flag, value in flags.items() if value]:
            raise InputError(f"{unused[0]} is for Hub data sets, and no source here is one.")
    return _sharing_one_photo_folder(list(by_name.values()), options)


def _sharing_one_photo_folder(tasks: list[Task], options: ReadOptions) -> list[Task]:
    """Make a text task of one that has no photos under --images, if another has some there."""
    if not options.image_source or len(tasks) < 2:
        return tasks
    pictured = [has_images(task, options) for task in tasks]
    return [
        task if own or not any(pictured) else replace(task, has_photo_folder=False)
        for task, own in zip(tasks, pictured, strict=True)
    ]


def task_of_file(file: Path, options: ReadOptions, *, trusted: bool = True) -> Task:
    task = Task(storable(file.stem), (file,), trusted=trusted)
    return _with_image_folders(_recognised(task, options), DataSet(file.parent), options)


def _parts_of(task: Task, options: ReadOptions) -> list[Task]:
    """Return the built-in tasks that a loose file has rows of, if its layout splits it."""
    first = {} if task.recipe.layout else task.first_record(options)
    names = layout_for(first).parts_in(first, task.files[0])
    return [replace(_as_built_in(task, name, options), name=name) for name in names]


def tasks_with_answers(file: Path, options: ReadOptions) -> Iterator[tuple[Task, ReadOptions, bool]]:
    """Yield the tasks of a file that holds its own answers, how to read each, and whether it is optional."""
    task = task_of_file(file, options)
    if not (first := task.first_record(options)):
        yield task, options, False  # reading it will say what is wrong
        return
    layout = layout_of_results(first)
    if not layout.suite_task(task.name, options.rules) and (name := task_of_results(first)):
        task = replace(_as_built_in(task, name, options), name=name, marks=layout.marks)
        yield task, options, False
        return
    for suffix, kind in layout.answer_types(first).items():
        asked = replace(options, rules=replace(options.rules, type=kind or options.rules.type))
        own = replace(task_of_file(file, asked), name=task.name + suffix, marks=layout.marks)
        yield from [(part, asked, True) for part in _parts_of(own, asked)] or [(own, asked, bool(suffix))]


@dataclass
class _Resolver:
    options: ReadOptions
    scratch: Path
    judged: bool
    _data_sets: dict[tuple[str, str | None], DataSet] = field(default_factory=dict)

    def tasks_of(self, source: str) -> list[Task]:
        try:
            return list(self._tasks_of(source))
        except (OSError, RuntimeError) as error:
            message = f"{source} can't be opened ({error}). Check its path and permissions."
            raise InputError(message) from error

    def _tasks_of(self, source: str) -> Iterator[Task]:
        path = Path(source).expanduser().absolute()
        # The suites are slow to load, and only a name without a file's ending can be one of theirs.
        suite, suites = source.partition("/")[0], {} if path.suffix and path.is_file() else built_in_suites()
        is_built_in = suite in (*suites, starter.SUITE, agri.SUITE)
        # A clone of this project has a folder called cabbage, with no questions in it.
        if source and path.exists() and not (is_built_in and path.is_dir() and not files_in(path)):
            if source in suites:
                _log.info("Reading the folder %s here, and not the suite of that name.", source)
            yield from self._of_path(path)
        elif names := [name for name in starter.TASKS if source in (name, starter.SUITE)]:
            for name in names:
                file = starter.file_of(name, self.scratch)
                yield Task(name, (file,), image_folders=(file.parent,))
        elif suite in suites:
            yield from self._of_suite(suites[suite], source, None)
        elif source == agri.SUITE:
            yield from self._of_agri()
        elif path.parent.suffix.lower() == ".toml" and path.parent.is_file():
            yield from self._of_suite(
                load_suite(file := path.parent), f"{file.stem}/{path.name}", file.parent
            )
        elif named := _HUB_NAME.fullmatch(source):
            yield self._of_data_set(named["name"], self._open(named["name"], named["revision"]))
        elif not is_built_in and _may_be_on_the_hub(source, path):
            _log.info(
                "There is no file or folder called %s, so it is taken for a Hub data set. "
                "If it is a model, put --model before it.",
                source,
            )
            yield self._of_data_set(source, self._open(source, None))
        else:
            beside = _beside(source, path)
            if split := sorted(name for name in beside if name.startswith(f"{source} ")):
                raise InputError(
                    f"There is no file, folder or task called {source!r}. "
                    f"A name with a space needs quotes: {shlex.quote(split[0])}"
                )
            hint = near_match(source, [*suites, agri.SUITE, starter.SUITE, *starter.TASKS, *beside])
            raise InputError(f"There is no file, folder or task called {source!r}.{hint} {_SUPPORTED}")

    def _of_path(self, path: Path) -> Iterator[Task]:
        if path.is_dir():
            yield from self._of_folder(path, path.name, trusted=True)
        elif not path.is_file():
            raise InputError(f"{path} is not an ordinary file. {_SUPPORTED}")
        elif path.suffix.lower() == ".toml":
            yield from self._of_suite(load_suite(path), path.stem, path.parent)
        elif is_archive(path):
            folder = _as_folder(path, self.options)
            while not files_in(folder) and len(inside := _folders_in(folder)) == 1:
                folder = inside[0]
            yield from self._of_folder(folder, path.name, trusted=False)
        else:
            yield task_of_file(path, self.options)

    def _of_folder(self, folder: Path, name: str, trusted: bool) -> Iterator[Task]:
        files = files_in(folder)
        if self._may_hold_classes(folder) and (classes := class_folders_in(folder, self.options.split)):
            yield classes.task(name, self.options, self.scratch, trusted=trusted)
            return
        is_data_set = (folder / "README.md").exists() or any(folder.glob("*/*.parquet"))
        if self.options.subset or self.options.split or (is_data_set and not files):
            yield self._of_data_set(name, DataSet(folder))
            return
        if not files:
            raise InputError(
                f"{name} has no file of questions directly in it, nor two folders of photos. {_SUPPORTED}"
            )
        tasks = [task_of_file(file, self.options, trusted=trusted) for file in files]
        others = [task for task in tasks if _is_another_table(task, self.options)]
        for task in tasks:
            if task in others and len(others) < len(tasks):
                _log.info("%s has no question and answer columns, so it is left out.", task.source)
            else:
                yield task

    def _may_hold_classes(self, folder: Path) -> bool:
        """Return whether no table says what a folder's photos are. A list of class names does not."""
        if self.options.subset or any(folder.glob("*/*.parquet")) or any(folder.glob("*/metadata.*")):
            return False
        for file in files_in(folder):
            task = Task(file.stem, (file,))
            cells = task.first_record(self.options).values()
            if not _is_another_table(task, self.options) or any(IMAGE_NAME.search(str(c)) for c in cells):
                return False
        return True

    def _of_suite(self, recipes: Mapping[str, TaskConfig], source: str, folder: Path | None) -> list[Task]:
        """Return a suite's tasks, or the one that is named. Only a user's suite file has a `folder`."""
        named = _tasks_named(source, recipes)
        chosen = self._scorable(named) or named
        for recipe in chosen.values():
            if (kind := self._type_of(recipe)) and kind.extra:
                require_extra(kind.extra, f"Scoring {source}")
        tasks = self._tasks(chosen, folder)
        return [replace(tasks[0], notes=tuple(self._on_extras(named))), *tasks[1:]]

    def _of_agri(self) -> list[Task]:
        """Return a sample of each open benchmark. One that can't be had is named, and stops no other."""
        tasks: list[Task] = []
        notes = []
        members = list(agri.members(self.options.local_copy))
        if not self.options.local_copy and self.options.images != "left_off":
            _log.warning(agri.on_downloads(each for each, _ in members))
        for benchmark, copy in members:
            named = _tasks_named(benchmark.name, built_in_suites()[benchmark.name])
            own = _Resolver(replace(self.options, local_copy=copy), self.scratch, self.judged)
            if not (chosen := self._scorable(named)):
                notes.append(f"{benchmark.name} is left out of {agri.SUITE}, since it needs --judge.")
                continue
            try:
                tasks += agri.as_sampled(benchmark, own._tasks(chosen, None), len(named))
                notes += self._on_extras(named)
            except InputError as error:
                _log.warning("%s is left out of %s. %s", benchmark.name, agri.SUITE, error)
                notes.append(f"{benchmark.name} is left out of {agri.SUITE}. Run it alone to see why.")
        if not tasks:
            fix = "a folder that has one for each benchmark, named as `cabbage suites` names it"
            raise InputError(f"No benchmark of {agri.SUITE} could be read. --data takes {fix}.")
        return [replace(tasks[0], notes=tuple(notes)), *tasks[1:]]

    def _type_of(self, recipe: TaskConfig) -> QuestionType | None:
        return QUESTION_TYPES[name] if (name := self.options.rules.type or recipe.type) else None

    def _scorable(self, recipes: Mapping[str, TaskConfig]) -> dict[str, TaskConfig]:
        """Return the tasks that can be scored here. If there are any, the others are named."""
        lacking: dict[str, list[str]] = defaultdict(list)
        for name, recipe in recipes.items():
            if (kind := self._type_of(recipe)) and kind.rubric and not self.judged:
                lacking["a judge (name one with --judge)"].append(name)
            elif kind and kind.extra and not has_extra(kind.extra):
                lacking[f"an extra ({install_command(kind.extra)})"].append(name)
        left_out = {name for names in lacking.values() for name in names}
        for what, names in lacking.items() if len(left_out) < len(recipes) else ():
            _log.warning("Left out for want of %s: %s.", what, ", ".join(names))
        return {name: recipe for name, recipe in recipes.items() if name not in left_out}

    def _on_extras(self, recipes: Mapping[str, TaskConfig]) -> Iterator[str]:
        """Yield the report's notes on the tasks that this install can't score."""
        needed = {name: kind.extra for name, each in recipes.items() if (kind := self._type_of(each))}
        for extra in (extra for extra in EXTRAS if extra in needed.values() and not has_extra(extra)):
            names = ", ".join(name for name in needed if needed[name] == extra)
            yield f"Left out until you run `{install_command(extra)}`: {names}."

    def _tasks(self, recipes: Mapping[str, TaskConfig], folder: Path | None) -> list[Task]:
        tasks = []
        for name, recipe in recipes.items():
            data = self._data_of(name, recipe, folder)
            files = files_of(name, recipe, data, self.options, is_alone=len(recipes) == 1)
            is_own = not (recipe.hub or (folder is None and recipe.layout))
            task = Task(name, files, recipe, data=data, trusted=is_own, is_built_in=folder is None)
            task = task if folder else _as_built_in(task, name, self.options)
            tasks.append(_with_image_folders(task, data, self.options))
        return tasks

    def _data_of(self, task: str, recipe: TaskConfig, folder: Path | None) -> DataSet:
        if recipe.hub:
            return self._open(recipe.hub, recipe.revision)
        if folder := folder or _folder_of(suite := task.partition("/")[0]):
            return DataSet(folder)
        if not self.options.local_copy:
            access = layout.about.access if isinstance(layout := LAYOUTS[suite], Benchmark) else ""
            raise InputError(f"{suite} is not on the Hub. {access or 'Name its folder with --data.'}")
        return self._open(suite, None)

    def _of_data_set(self, name: str, data: DataSet) -> Task:
        subset, split = self.options.subset, self.options.split
        full_name = "/".join(filter(None, (storable(name), subset, split)))
        task = Task(full_name, tuple(data.tables(subset, split)), data=data, trusted=False)
        return _with_image_folders(_recognised(task, self.options), data, self.options)

    def _open(self, name: str, revision: str | None) -> DataSet:
        """Open a data set once, so that all of a command's tasks come from one commit."""
        copy, key = self.options.local_copy, (name, self.options.revision or revision)
        if key not in self._data_sets:
            if copy and self._data_sets:
                raise InputError("--data stands for one data set, and these sources name several.")
            self._data_sets[key] = (
                DataSet(copy.parent if copy.is_file() else copy) if copy else _on_the_hub(*key, self.options)
            )
        return self._data_sets[key]


def _tasks_named(source: str, recipes: Mapping[str, TaskConfig]) -> dict[str, TaskConfig]:
    if source in recipes:
        return {source: recipes[source]}
    # The tasks into which one subset is split can be named together.
    if parts := {n: task for n, task in recipes.items() if task.where and n.rpartition("_")[0] == source}:
        return parts
    usual = {name: recipe for name, recipe in recipes.items() if not recipe.on_request}
    if "/" in source or not usual:
        raise InputError(
            f"There is no task {source}.{near_match(source, recipes)} That suite has {', '.join(recipes)}."
        )
    return usual


def _folder_of(suite: str) -> Path | None:
    """Return the folder of a built-in suite's file, if it has one."""
    files = (layout.suite for layout in LAYOUTS if layout.suite)
    return next((file.parent for file in files if file.stem == suite), None)


def _on_the_hub(name: str, revision: str | None, options: ReadOptions) -> DataSet:
    from cabbage_ingest.sources.hub.client import HubDataSet

    return HubDataSet(name, revision, options.env)


def _beside(source: str, path: Path) -> list[str]:
    """Return what lies where a mistyped path would, as the user would type it."""
    others = path.parent.iterdir() if path.parent.is_dir() else ()
    return [str(Path(source).parent / other.name) for other in others]


def _folders_in(folder: Path) -> list[Path]:
    return [path for path in folder.iterdir() if path.is_dir() and not path.name.startswith((".", "__"))]


def _may_be_on_the_hub(source: str, path: Path) -> bool:
    """Return whether a source looks like a data set's name. A mistyped path is not sent to the Hub."""
    looks_local = path.parent.exists() or path.suffix.lower() in (*SUFFIXES, ".toml") or is_archive(path)
    return bool(_BARE_HUB_NAME.fullmatch(source)) and not looks_local


def _recognised(task: Task, options: ReadOptions) -> Task:
    """Make a file of a benchmark's rows be asked as that benchmark's task is."""
    name = layout_for(task.first_record(options)).suite_task(task.name, options.rules)
    return _as_built_in(task, name, options) if name and name in built_in_tasks() else task


def _as_built_in(task: Task, name: str, options: ReadOptions) -> Task:
    """Give a task a built-in one's settings. Read as another type, it is not what a paper reports on."""
    recipe = built_in_tasks()[name]
    if options.rules.type in (None, recipe.type):
        return replace(task, recipe=recipe, benchmark=name)
    return replace(task, recipe=recipe.model_copy(update={"headlines": (), "note": None}))


def _is_another_table(task: Task, options: ReadOptions) -> bool:
    first = task.first_record(options)
    if not first or task.files[0].suffix.lower() == ".jsonl" or task.is_header(options, list(first)):
        return False
    return isinstance(layout_for(first), PlainTable)


def _with_image_folders(task: Task, data: DataSet, options: ReadOptions) -> Task:
    if options.images == "left_off":
        return task
    named = options.image_source or next(filter(None, (_place(data, n) for n in task.recipe.images)), None)
    if task.recipe.images and not named and not task.layout(options).photo_names:
        raise InputError(f"The images of {task.name} should be in {data.folder / task.recipe.images[0]}.")
    folders = [_as_folder(named, options)] if named else []
    searched = tuple(dict.fromkeys([*folders, task.files[0].parent, data.folder]))
    return replace(task, image_folders=searched, has_photo_folder=bool(named))


def _as_folder(path: Path, options: ReadOptions) -> Path:
    if path.is_dir():
        return path
    if not (is_archive(path) and path.is_file()):
        raise InputError(f"{path} is not a folder, nor a zip or tar file.")
    return options.unpacked(path)


def _place(data: DataSet, name: str) -> Path | None:
    if (data.folder / name).exists():
        return data.folder / name
    return data.file(name) if is_archive(Path(name)) else None
