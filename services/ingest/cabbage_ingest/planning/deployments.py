"""Decides which of the models that have gone by a name a command means. docs/models.md has the rules."""

import logging
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PureWindowsPath

from cabbage_contracts.errors import InputError
from cabbage_contracts.messages.deployments import Deployment, ServedNames
from cabbage_contracts.messages.events import RunPlanned
from cabbage_contracts.rules.prompts import PROMPT_VERSION
from cabbage_contracts.rules.run_kinds import model_specs
from cabbage_infra.bus.client import Bus
from cabbage_infra.bus.runs import run_history
from cabbage_infra.bus.topology import ensure_limits
from cabbage_infra.llm.calls.served import LONGEST_NAME, change_served_names, read_served_names
from cabbage_infra.llm.providers.listings import ListedModel, listed_models
from cabbage_infra.llm.providers.registry import ProviderSettings
from cabbage_infra.llm.providers.targets import resolve
from cabbage_ingest.planning.addresses import (
    WORKERS,
    Address,
    AddressBook,
    Listings,
    Visit,
    is_plugin,
    locate,
    opened_book,
)

# For each model and run, the names that the model was served as.
_Served = Mapping[tuple[str, str], Iterable[str]]
# A level of logging, and a sentence.
_Notice = tuple[int, str]


@dataclass(frozen=True)
class _ModelHistory:
    """What is known of a name. `records` are of the servers that have replied, the latest last."""

    name: str
    listed: ListedModel | None  # what its server lists now
    records: Mapping[str, ServedNames]
    halts: int
    # Whether all its replies are to an earlier release's prompts. That release noted no address.
    is_outdated: bool
    # Whether a run of this release has the deployment without a label, even with no reply so far.
    is_planned: bool
    # Whether other homes can write to the log.
    is_shared: bool

    def deployment_at(self, server: str) -> Deployment:
        return Deployment(server, self.records[server].current if server in self.records else "")


@dataclass(frozen=True)
class _DeploymentChoice:
    """The deployment that a name is taken to mean.

    `before` is what `--same-model` would take instead. It `is_news` the first time that it is offered.
    """

    deployment: Deployment
    before: Deployment | None = None
    is_news: bool = False
    is_imported: bool = False
    # Whether the news is that the server lists another model.
    is_swap: bool = False


class DeploymentLookup:
    """Finds the deployments of one command's models, in two steps.

    After `read`, the caller looks up in the reports what `choose` needs. A log `is_shared` if other homes can
    write to it.
    """

    def __init__(self, bus: Bus, book: Path, is_shared: bool) -> None:
        self._bus, self._book, self._is_shared = bus, book, is_shared
        self._addresses: dict[str, Address | None] = {}
        self._listed: dict[str, ListedModel] = {}
        # By model, then by server, the latest last. Each run comes with the model's version in it.
        self._runs: dict[str, dict[str, list[tuple[RunPlanned, str]]]] = {}
        self._records: dict[str, dict[str, ServedNames]] = {}

    async def read(
        self, names: Iterable[str], providers: ProviderSettings, *, remote: bool, look: bool
    ) -> None:
        """Read what the log and the book have on these models, and with `look` what their servers list."""
        self._addresses = {name: WORKERS if remote else locate(name, providers) for name in names}
        if look:
            self._listed = await _listed(self._addresses, providers)
        await ensure_limits(self._bus)
        history = await run_history(self._bus)
        with opened_book(self._book) as book:
            visits = book.visits
        for name in self._addresses:
            self._runs[name] = runs = _runs_by_server(name, history)
            visited = [visit.server for visit in visits.get(name, {}).values()]
            self._records[name] = {
                server: await read_served_names(self._bus, name, server)
                for server in dict.fromkeys([*runs, *visited])
            }

    def runs_without_a_record(self) -> Iterator[tuple[str, RunPlanned]]:
        """Yield each model and run for which only the replies can tell what was served."""
        for name, by_server in self._runs.items():
            for server, runs in by_server.items():
                if not self._records[name][server].versions:
                    yield from ((name, run) for run, _ in runs)

    async def choose(
        self, halts: Mapping[str, int], served: _Served, *, same_model: bool, dry: bool
    ) -> tuple[dict[str, Deployment], list[_Notice]]:
        """Return each model's deployment, and what to tell the user. Unless `dry`, note the choice too."""
        pasts = {name: self._history_of(name, halts[name], served) for name in self._addresses}
        with opened_book(self._book) as book:
            offered = {
                name: _choose_by_listing(book, address, pasts[name])
                for name, address in self._addresses.items()
            }
            choices = _as_same_models(offered) if same_model else offered
            for name, address in self._addresses.items():
                if address and not dry and (address.can_be_called or same_model):
                    _note_choice(book, address, pasts[name], choices[name])
        notices = []
        for name, choice in choices.items():
            if notice := _notice(offered[name], choice, pasts[name]):
                notices.append(notice)
            if not dry and (record := pasts[name].records.get(choice.deployment.server)):
                update = partial(_updated, record, offered[name].deployment, choice.deployment)
                await change_served_names(self._bus, name, record.server, update)
        return {name: choice.deployment for name, choice in choices.items()}, notices

    def _history_of(self, name: str, halts: int, served: _Served) -> _ModelHistory:
        runs, stored, listed = self._runs[name], self._records[name], self._listed.get(name)
        is_planned = any(run.spec.prompt_version >= PROMPT_VERSION for run, _ in runs[""])
        is_outdated = not (stored[""].versions or is_planned)
        whole = {
            server: record if record.versions else _from_replies(record, runs.get(server, []), served)
            for server, record in stored.items()
        }
        records = {server: record for server, record in whole.items() if record.versions}
        return _ModelHistory(name, listed, records, halts, is_outdated, is_planned, self._is_shared)


def _runs_by_server(name: str, history: Sequence[RunPlanned]) -> dict[str, list[tuple[RunPlanned, str]]]:
    runs: dict[str, list[tuple[RunPlanned, str]]] = {"": []}
    for run in history:
        deployments = {
            Deployment.parse(model.deployment) for model in model_specs(run.spec) if model.name == name
        }
        for server, version in deployments:
            runs[server] = [*runs.pop(server, []), (run, version)]
    return runs


def _from_replies(empty: ServedNames, runs: Sequence[tuple[RunPlanned, str]], served: _Served) -> ServedNames:
    """Make up for a record that a bundle, an earlier release or a damaged log lacks."""
    versions: dict[str, str] = {}
    for run, version in reversed(runs):
        if version not in versions.values():
            names = served[empty.model, run.run]
            versions |= {name[:LONGEST_NAME]: version for name in names if name not in versions}
    return empty.model_copy(update={"versions": versions, "current": next(iter(versions.values()), "")})


async def _listed(
    addresses: Mapping[str, Address | None], providers: ProviderSettings
) -> dict[str, ListedModel]:
    """Ask the private servers what they serve. A name's first run does too, or a swap could not be told."""
    targets = []
    for name, address in addresses.items():
        # A plug-in has no listing, and resolving it would load it.
        if address and not address.is_public and not is_plugin(name, providers):
            with suppress(InputError):
                targets.append(resolve(name, providers))
    return await listed_models(targets)


def _choose_by_listing(book: AddressBook, address: Address | None, past: _ModelHistory) -> _DeploymentChoice:
    """Decide what a name means at an address, given what its server lists now or listed last."""
    if address is None:
        return _choose(book, address, past)
    known, now = _listings(book, address, past)
    choice = _choose(book, now.applied_to(address), past)
    if not past.listed or (known.is_fresh and known.last == now.last):
        return choice
    if now.last in known.deployments:
        # Replies may have shown another version since this model was last listed.
        then = Deployment.parse(known.deployments[now.last])
        if then.server == choice.deployment.server and then != choice.deployment:
            return _DeploymentChoice(then)
    elif choice.is_news and now.last != now.first:
        # The name may have been used at another address in between.
        here = _choose(book, known.applied_to(address), past).deployment
        return replace(choice, before=here if here.server in past.records else choice.before, is_swap=True)
    return choice


def _listings(book: AddressBook, address: Address, past: _ModelHistory) -> tuple[Listings, Listings]:
    """Return the address's listings as the book has them, and with today's as the last."""
    known = book.listings.get(book.label(past.name, address), Listings())
    if past.listed is None:
        return known, known.model_copy(update={"is_fresh": False})
    last, first = book.hashed(repr(past.listed.facts)), known.first
    if not first and last not in known.deployments:
        server, version = _choose(book, address, past).deployment
        served = past.records[server].names_of(version) if server in past.records else []
        if not _contradicts(past.listed, served, past.name):
            first = last
    return known, known.model_copy(update={"first": first, "last": last, "is_fresh": True})


def _contradicts(listed: ListedModel, served: Collection[str], name: str) -> bool:
    """Say whether replies from before any listing clearly came from another model than the listed one."""
    # Some versions of llama.cpp only repeat the name that was asked for, and some leave out the folder.
    files = {PureWindowsPath(each).name for each in served if each != name.partition("/")[2]}
    return bool(listed.served_as and files and PureWindowsPath(listed.served_as).name not in files)


def _choose(book: AddressBook, address: Address | None, past: _ModelHistory) -> _DeploymentChoice:
    """Decide what a name means at an address, unless the user says that it is the same model."""
    visits = book.visits.get(past.name, {})
    visited = [visit.server for visit in visits.values() if visit.server in past.records]
    # Those that this home has used count as later than those that it only finds in the log.
    replied = [*past.records, *visited]
    if address is None:
        # No call can be made, so all that matters is to find the run that was meant.
        return _DeploymentChoice(past.deployment_at(replied[-1] if replied else ""))
    if (label := book.label(past.name, address)) in visits:
        return _at_known_address(visits, label, past)
    if address == WORKERS:
        return _DeploymentChoice(past.deployment_at(visited[-1] if visited else ""))
    # To import a bundle is to trust it, and a backup must resume. Nobody vouched for another machine.
    if not (visits or past.is_shared or address.is_public or address.listing) and len(past.records) == 1:
        return _DeploymentChoice(past.deployment_at(replied[0]), is_imported=not past.is_outdated)
    server = "" if _may_be_first(book, address, past) else label
    if server in replied or not replied:
        return _DeploymentChoice(past.deployment_at(server))
    return _DeploymentChoice(Deployment(server), past.deployment_at(replied[-1]), is_news=True)


def _at_known_address(visits: Mapping[str, Visit], label: str, past: _ModelHistory) -> _DeploymentChoice:
    visit = visits[label]
    last, now = Deployment.parse(visit.deployment), past.deployment_at(visit.server)
    sharing = [at for at, each in visits.items() if each.server == last.server]
    # Where `--same-model` has joined two addresses, a change was seen at the one that was used last.
    if now != last and last.server in past.records and sharing[-1] == label:
        return _DeploymentChoice(now, last, is_news=True)
    return _DeploymentChoice(last, None if visit.before is None else Deployment.parse(visit.before))


def _may_be_first(book: AddressBook, address: Address, past: _ModelHistory) -> bool:
    """Say whether a new address may have the deployment without a label."""
    holders = {label: visit for label, visit in book.visits.get(past.name, {}).items() if not visit.server}
    by_workers = holders.pop(book.label(past.name, WORKERS), None)
    is_ours = by_workers is not None or address.is_public
    if "" not in past.records:
        if past.is_shared and past.is_planned and not (holders or is_ours):
            return False
        # An address that was mistyped has ended in a halt. One that has not may be about to reply.
        return all(visit.halts < past.halts for visit in holders.values())
    # Replies that this home knows nothing of may come from any address.
    return not (holders or address.listing) and (is_ours or past.is_outdated)


def _as_same_models(offered: Mapping[str, _DeploymentChoice]) -> dict[str, _DeploymentChoice]:
    """Apply `--same-model` to the models that have just changed, or else to those that did so earlier."""
    has_news = any(choice.is_news for choice in offered.values())
    return {
        name: _DeploymentChoice(
            choice.before if choice.before and choice.is_news == has_news else choice.deployment
        )
        for name, choice in offered.items()
    }


def _note_choice(book: AddressBook, address: Address, past: _ModelHistory, choice: _DeploymentChoice) -> None:
    """Write the visit into the book, with what the server has listed."""
    _, listings = _listings(book, address, past)
    label, server = book.label(past.name, listings.applied_to(address)), choice.deployment.server

    def is_kept(at: str, visit: Visit) -> bool:
        # An address that never replied has no claim to the deployment that another takes over.
        is_displaced = visit.server == server and server not in past.records
        return at != label and not (is_displaced and visit.halts < past.halts)

    deployment = choice.deployment.label or ""
    before = None if choice.before is None else choice.before.label or ""
    visits = {at: visit for at, visit in book.visits.get(past.name, {}).items() if is_kept(at, visit)}
    book.visits[past.name] = visits | {label: Visit(deployment=deployment, before=before, halts=past.halts)}
    if listings.is_fresh:
        listings.deployments = listings.deployments | {listings.last: deployment}
    if listings.last:
        book.listings[book.label(past.name, address)] = listings


def _updated(known: ServedNames, offered: Deployment, chosen: Deployment, stored: ServedNames) -> ServedNames:
    record = stored if stored.versions else known
    if offered.server == chosen.server:
        record = record.merged(offered.version, into=chosen.version)
    # A worker may have seen another model since the record was read.
    return (
        record.model_copy(update={"current": chosen.version}) if chosen.version != known.current else record
    )


def _notice(offered: _DeploymentChoice, chosen: _DeploymentChoice, past: _ModelHistory) -> _Notice | None:
    name = past.name
    if chosen.deployment != offered.deployment:
        return logging.INFO, f"{name} is taken for the same model as before, so its replies are reused."
    if chosen.is_imported:
        return logging.WARNING, (
            f"The imported replies of {name} are taken for those of the model at this address. "
            "If they are another model's, --fresh asks again."
        )
    if not (offered.is_news and offered.before):
        return None
    server, version = offered.deployment
    change = "has replies in the log that are not known to come from this address"
    if offered.is_swap:
        change = "is no longer the model that its server had before"
    elif server == offered.before.server:
        change = f"is now served as {' or '.join(past.records[server].names_of(version))}"
    return logging.WARNING, (
        f"{name} {change}. It counts as another model, and is asked anew. "
        "If it is the same one, add --same-model to reuse the earlier replies."
    )
