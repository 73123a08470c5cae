"""Wiring for the models that are teams of agents."""

import logging
from collections.abc import Iterable, Mapping
from functools import partial

from cabbage.installation import Installation
from cabbage.settings import Settings
from cabbage_agents import documents
from cabbage_agents.lineup import backbone_of, lineup_of
from cabbage_agents.service import Agents
from cabbage_agents.tools.toolbox import Toolbox
from cabbage_contracts.teams import DOCUMENTS, TeamSpec
from cabbage_infra.blobs import open_blobs
from cabbage_infra.paid_calls import PaidCalls

_log = logging.getLogger("cabbage")


async def teams_of(site: Installation, settings: Settings, names: Iterable[str]) -> dict[str, TeamSpec]:
    """With the tools and the documents that are at hand now."""
    toolbox, index = _toolbox(site, settings), await documents.current_index(site.bus)
    tools = ({DOCUMENTS: documents.DESCRIPTION} if index else {}) | toolbox.descriptions
    await toolbox.aclose()
    lineups = {name: lineup_of(name, settings.agents) for name in names if backbone_of(name)}
    teams = {
        name: lineup.spec(partial(settings.member_spec, name), tools, index)
        for name, lineup in lineups.items()
    }
    if online := sorted({tool for team in teams.values() for tool in team.tools} & toolbox.online):
        _log.info(
            "The team may send queries to these tools: %s. --offline leaves them out.", ", ".join(online)
        )
    if "reference" in online and not site.env.get("CABBAGE_CONTACT"):
        _log.info("Wikipedia allows few searches without a contact address. Set CABBAGE_CONTACT to yours.")
    if any("retriever" in lineups[name].members and not team.tools for name, team in teams.items()):
        _log.info("The team has no tool, so it retrieves nothing. `cabbage index` gives it your documents.")
    return teams


def agents_at(site: Installation, settings: Settings, calls: Mapping[str, PaidCalls]) -> Agents:
    blobs_url, hub = site.addresses.blobs_url, {"HF_HUB_OFFLINE": "1"} if settings.offline else {}
    return Agents(
        site.bus,
        open_blobs(blobs_url),
        calls,
        _toolbox(site, settings),
        documents.Library(open_blobs(blobs_url, "indexes"), site.home.path / "indexes", {**site.env, **hub}),
    )


def _toolbox(site: Installation, settings: Settings) -> Toolbox:
    return Toolbox(site.env, site.home.tool_cache, offline=settings.offline)
