"""Python functions as scorers. Each is a metric in the registry, which scores an answer by itself."""

import asyncio
import inspect
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, overload

from cabbage_contracts.errors import InputError, near_match
from cabbage_contracts.rules.metrics import METRICS, Metric
from cabbage_contracts.values.base import digest
from cabbage_contracts.values.metrics import ScorerSpec
from cabbage_contracts.values.questions import Question

Function = Callable[..., Any]

# The files of scorers, for the commands that have no --scorer. Only the shell can set it, as it runs code.
FILES_VARIABLE = "CABBAGE_SCORERS"
_PARAMETERS = ("answer", "key", "keys", "question", "reply")
_defined: set[str] = set()


@dataclass(frozen=True)
class Scorer(Metric):
    """A metric with the function that gives each answer's value. Calling it calls the function."""

    function: Function = field(kw_only=True, compare=False)
    version: str = field(default="", kw_only=True)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    @cached_property
    def parameters(self) -> tuple[str, ...]:
        """The names of the parameters that cabbage fills in."""
        own = inspect.signature(self.function).parameters.values()
        for each in own:
            is_known = each.name in _PARAMETERS and each.kind is not each.POSITIONAL_ONLY
            if not is_known and each.default is each.empty:
                raise InputError(
                    f"The scorer {self.name} has the parameter {each}.{near_match(each.name, _PARAMETERS)} "
                    f"A scorer takes any of these, by name: {', '.join(_PARAMETERS)}."
                )
        return tuple(each.name for each in own if each.name in _PARAMETERS)

    @property
    def needs_key(self) -> bool:
        return "key" in self.parameters or "keys" in self.parameters

    @cached_property
    def record(self) -> ScorerSpec:
        """What a run's spec says of it. An edit to its code changes this, so answers are scored again."""
        code = list(_code_of(self.function, set()))
        return ScorerSpec(metric=self.spec(), version=digest(self.version, code)[:12])

    def score(self, question: Question, answer: str, reply: str) -> float:
        """Return a usable answer's value. It raises whatever the function does."""
        given = {
            "answer": answer,
            "key": "\n".join(question.answers),
            "keys": [*question.answers, *question.accepted_answers],
            # The question is shared with other answers, and its metadata could be changed.
            "question": question.model_copy(deep=True) if "question" in self.parameters else None,
            "reply": reply,
        }
        value = self.function(**{name: given[name] for name in self.parameters})
        if inspect.iscoroutine(value):
            value = asyncio.run(value)
        if not hasattr(value, "__float__") or isinstance(value, str):
            raise TypeError(f"it returned {value!r:.60}, and not a number, True or False")
        if not self.holds(float(value)):
            raise ValueError(f"it returned {float(value):g}, outside {self.low:g} to {self.high:g}")
        return float(value)


@overload
def scorer(function: Function, /) -> Scorer: ...
@overload
def scorer(
    *, name: str = "", low: float = 0, high: float = 1, lower_is_better: bool = False, version: str = ""
) -> Callable[[Function], Scorer]: ...
def scorer(function: Function | None = None, /, *, name: str = "", **scale: Any) -> Any:
    """Make a function a scorer, and register it as a metric of the same name.

    It takes any of these parameters, by name: `answer` (what was read from the reply), `key`, `keys` (with
    the accepted answers), `question` (the row, whose `metadata` has its other columns) and `reply` (the raw
    text). It returns True, False or a number from `low` to `high`, and may be `async`.

    An edit to the function, or to what it uses from its own file, has the recorded replies scored again.
    Change `version` for any other change, such as one to a library.
    """
    if function is None:
        return partial(scorer, name=name, **scale)
    made = Scorer(name or getattr(function, "__name__", ""), function=function, **scale)
    _ = made.parameters
    # A notebook defines its functions again and again.
    METRICS.register(made, replace=made.name in _defined)
    _defined.add(made.name)
    return made


def load_scorers(sources: Sequence[str | Function]) -> list[Scorer]:
    """Return the scorers that are given as functions, as FILE.py, as FILE.py:FUNCTION or by name."""
    found: dict[str, Scorer] = {}
    for each in (each for source in sources for each in _scorers_in(source)):
        if found.setdefault(each.name, each).record != each.record:
            raise InputError(f"Two scorers are called {each.name}. Give one of them another name.")
    return list(found.values())


def scorer_for(recorded: ScorerSpec) -> Scorer:
    """Return the code of a run's scorer, if this process has the very same."""
    name = recorded.metric.name
    if name not in METRICS:
        load_scorers([each for each in os.environ.get(FILES_VARIABLE, "").split(os.pathsep) if each])
    found = name in METRICS and METRICS[name]
    if isinstance(found, Scorer) and found.record == recorded:
        return found
    fault = "differs from the one that is loaded" if found else "is not loaded"
    raise InputError(
        f"The run's scorer {name} {fault}. Set {FILES_VARIABLE} in the shell to what the run's --scorer "
        "was, with the file as it was then, or install its package."
    )


def _scorers_in(source: str | Function) -> list[Scorer]:
    if not isinstance(source, str):
        found = source if isinstance(source, Scorer) else scorer(source)
        METRICS.register(found, replace=True)
        return [found]
    if not (named := re.fullmatch(r"(.+\.py)(?::(\w+))?", source)):
        if source in METRICS and isinstance(installed := METRICS[source], Scorer):
            return [installed]
        raise InputError(
            f"There is no scorer called {source!r}. Name its file, as FILE.py or FILE.py:FUNCTION."
        )
    path, name = Path(named[1]).expanduser(), named[2]
    try:
        members = vars(_module_of(path.resolve(), path.read_bytes()))
    except OSError as error:
        raise InputError(f"Can't read the scorer's file {path}: {error.strerror}.") from None
    if name:
        if not callable(members.get(name)):
            raise InputError(f"{path} has no function {name}.{near_match(name, members)}")
        return _scorers_in(members[name])
    if not (marked := [each for each in members.values() if isinstance(each, Scorer)]):
        raise InputError(
            f"{path} has no scorer. Put @scorer, from cabbage.extensions, above a function, "
            f"or name one as {path}:FUNCTION."
        )
    return [found for each in marked for found in _scorers_in(each)]


@cache
def _module_of(path: Path, source: bytes) -> ModuleType:
    """Run a file once for each content that it has."""
    file = str(path)
    module = ModuleType(f"cabbage_scorers_{digest(file)[:8]}")
    sys.modules[module.__name__], module.__file__ = module, file
    # It may import the files beside it. They come last, so that they hide no package.
    if (folder := str(path.parent)) not in sys.path:
        sys.path.append(folder)
    try:
        exec(compile(source, file, "exec"), vars(module))
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(f"{path} can't be loaded ({type(error).__name__}: {error}). Correct it.") from None
    return module


def _code_of(function: object, seen: set[int]) -> Iterator[object]:
    """Yield a function's source, with the functions and constants that it uses from its own module."""
    if id(function) in seen:
        return
    seen.add(id(function))
    if isinstance(function, partial):
        yield _constant([function.args, function.keywords])
        function = function.func
    function = inspect.unwrap(function) if callable(function) else function
    yield _source(function if isinstance(function, FunctionType | type) else type(function))
    if not isinstance(function, FunctionType):
        return
    used = {name: function.__globals__.get(name) for name in _names_in(function.__code__)}
    used |= inspect.getclosurevars(function).nonlocals
    yield _constant([function.__defaults__, function.__kwdefaults__])
    for name, value in sorted(used.items()):
        value = value.function if isinstance(value, Scorer) else value
        if callable(value) and getattr(value, "__module__", None) == function.__module__:
            yield from _code_of(value, seen)
        elif not name.startswith("__") and (constant := _constant(value)) not in (None, "None"):
            yield name, constant


def _names_in(code: CodeType) -> set[str]:
    inner = (_names_in(each) for each in code.co_consts if isinstance(each, CodeType))
    return set(code.co_names).union(*inner)


def _source(definition: FunctionType | type) -> object:
    try:
        return inspect.getsource(definition)
    except (OSError, TypeError):
        # It was typed at a prompt.
        return _constant(getattr(definition, "__code__", definition.__name__))


def _constant(value: object) -> object:
    """Return plain data in a form that is the same in every process, and None for any other object."""
    match value:
        case CodeType():
            return [value.co_code.hex(), value.co_names, _constant(value.co_consts)]
        case re.Pattern():
            return [repr(value.pattern), value.flags]
        case dict():
            return [_constant(item) for item in value.items()]
        case list() | tuple():
            return [_constant(item) for item in value]
        case set() | frozenset():
            return sorted(map(str, map(_constant, value)))
    return repr(value) if isinstance(value, str | bytes | int | float | None) else None
