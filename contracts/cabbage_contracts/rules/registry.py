"""Named things of one kind, built in or from another package."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Generic, Protocol, TypeVar

from pydantic import ValidationError

from cabbage_contracts.errors import CabbageError, InputError, explain, near_match

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint, EntryPoints


class Named(Protocol):
    @property
    def name(self) -> str: ...


T = TypeVar("T", bound=Named)


@cache
def _selector() -> Callable[..., "EntryPoints"]:
    """Read every package's entry points once. Asking for one group reads them all too."""
    from importlib.metadata import entry_points

    return entry_points().select


@cache
def _entry_points(group: str) -> "EntryPoints":
    return _selector()(group=group)


@cache
def _names_in(group: str) -> set[str]:
    return _entry_points(group).names


class Registry(Generic[T]):
    """Holds what `register` was given, then what packages name in an entry point group.

    A package's entry is imported when it is first asked for, so most built-in names read no metadata.
    """

    def __init__(
        self, noun: str, group: str | None = None, check: Callable[[T], object] | None = None
    ) -> None:
        self._noun, self._group, self._check = noun, group, check
        self._items: dict[str, T] = {}
        self._replaceable: set[str] = set()
        self._later: dict[str, str] = {}

    def register(self, item: T, *, replace: bool = False, replaceable: bool = False) -> T:
        """Add an item. One that is `replaceable` gives way to a user's own of the same name."""
        if self._check:
            with self.blame(item.name, "its definition"):
                self._check(item)
        if replaceable and item.name in self._items:
            return self._items[item.name]
        if replace or item.name in self._replaceable:
            self._replaceable.discard(item.name)
            self._items[item.name] = item
        if replaceable:
            self._replaceable.add(item.name)
        if self._items.setdefault(item.name, item) is not item:
            raise InputError(f"Two {self._noun}s are called {item.name}. Give one of them another name.")
        return item

    def register_later(self, module: str, *names: str) -> None:
        """Name the items that a module registers. It is imported when one of them is first asked for."""
        self._later |= dict.fromkeys(names, module)

    @contextmanager
    def blame(self, name: str, where: str, *expected: type[Exception]) -> Iterator[None]:
        """Turn an exception in an item's own code, unless it is `expected`, into an error that names it."""
        try:
            yield
        except Exception as error:
            if isinstance(error, (CabbageError, *expected)):
                raise
            message = f"The {self._noun} {name} failed in {where} ({_reason(error)}). Correct its code."
            raise InputError(message) from error

    def names(self) -> list[str]:
        installed = sorted(_entry_points(self._group).names) if self._group else []
        return list(dict.fromkeys([*self._items, *self._later, *installed]))

    def __contains__(self, name: object) -> bool:
        return name in self._items or name in self.names()

    def __iter__(self) -> Iterator[T]:
        return (self[name] for name in self.names())

    def __getitem__(self, name: str) -> T:
        if name in self._later:
            import_module(self._later[name])
        if not self._group:
            return self._items[name]
        is_replaced = name in self._replaceable and name in _names_in(self._group)
        if name in self._items and not is_replaced:
            return self._items[name]
        return self._load(name, self._group)

    def _load(self, name: str, group: str) -> T:
        entries = _entry_points(group).select(name=name)
        if not entries:
            raise InputError(
                f"There is no {self._noun} called {name!r}.{near_match(name, self.names())} "
                f"Choose from {', '.join(self.names())}, or install the package that names it under {group}."
            )
        if len(entries) > 1:
            packages = " and ".join(map(_package_of, entries))
            raise InputError(
                f"Two {self._noun}s are called {name}, from {packages}. Keep only one installed."
            )
        entry = entries[name]
        fix = f"Correct or uninstall the package {_package_of(entry)}."
        try:
            item: T = entry.load()
        except Exception as error:
            raise InputError(f"The {self._noun} {name} can't be imported ({_reason(error)}). {fix}") from None
        if isinstance(item, type):
            raise InputError(f"The {self._noun} {name} is a class, and not an instance of one. {fix}")
        if (own := getattr(item, "name", None)) != name:
            raise InputError(f"The entry point {name} gives a {self._noun} whose name is {own!r}. {fix}")
        return self.register(item)


def _reason(error: Exception) -> str:
    return explain(error) if isinstance(error, ValidationError) else f"{type(error).__name__}: {error}"


def _package_of(entry: "EntryPoint") -> str:
    return entry.dist.name if entry.dist else entry.module
