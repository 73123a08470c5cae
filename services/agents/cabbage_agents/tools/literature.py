"""Abstracts of research papers, from Europe PMC."""

import datetime
from dataclasses import dataclass
from urllib.parse import quote

from pydantic import Field

from cabbage_agents.tools.interface import Query, QueryError, ToolError
from cabbage_agents.tools.passages import MOST_PASSAGES, is_blocked
from cabbage_agents.tools.web import Parameters, Web, keywords
from cabbage_contracts.base import Value
from cabbage_contracts.teams import Passage

_PAGE_SIZE = 10
_MOST_PAGES = 3


class _Paper(Value):
    id: str
    source: str
    title: str | None = None
    abstract: str | None = Field(None, alias="abstractText")
    date: datetime.date | None = Field(None, alias="firstPublicationDate")


class _Papers(Value):
    result: tuple[object, ...] = ()


class _Page(Value):
    papers: _Papers | None = Field(None, alias="resultList")
    hits: int | None = Field(None, alias="hitCount")
    cursor: str | None = Field(None, alias="nextCursorMark")
    error: int | str | None = Field(None, alias="errCode")
    message: str | None = Field(None, alias="errMsg")


@dataclass
class Literature:
    web: Web
    base_url: str
    online = True
    description = (
        "Abstracts of research papers on plant diseases, pests, weeds, soils and their management. "
        "Give two to five keywords, such as a scientific name and a topic; a paper must have them all."
    )

    async def search(self, query: Query) -> list[Passage]:
        terms = f"({keywords(query.text)}) AND HAS_ABSTRACT:y"
        if query.not_after:
            terms += f" AND FIRST_PDATE:[1900-01-01 TO {query.not_after}]"
        found: dict[str, Passage] = {}
        cursor = "*"
        for _ in range(_MOST_PAGES):
            papers, following = await self._page(terms, cursor)
            for paper in papers:
                if paper.abstract and (paper.date or not query.not_after):
                    url = f"https://europepmc.org/article/{quote(paper.source)}/{quote(paper.id)}"
                    title = paper.title or ""
                    found[url] = Passage(text=paper.abstract, source=url, title=title, date=paper.date)
            usable = sum(not is_blocked(passage, (), query.not_after) for passage in found.values())
            if usable >= MOST_PASSAGES or not papers or not following or following == cursor:
                break
            cursor = following
        return list(found.values())

    async def _page(self, terms: str, cursor: str) -> tuple[list[_Paper], str | None]:
        parameters: Parameters = {
            "query": terms,
            "format": "json",
            "resultType": "core",
            "pageSize": _PAGE_SIZE,
            "cursorMark": cursor,
        }
        page = await self.web.get(f"{self.base_url}/europepmc/webservices/rest/search", parameters, _Page)
        if page.error is not None:
            kind = QueryError if str(page.error) in ("400", "404") else ToolError
            raise kind(f"Europe PMC reported error {page.error} ({page.message or 'no reason given'})")
        if page.papers is None and page.hits != 0:
            raise self.web.malformed()
        return self.web.records(page.papers.result if page.papers else (), _Paper), page.cursor
