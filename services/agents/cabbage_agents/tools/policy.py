"""Rules and notices of US agencies, from the Federal Register."""

import datetime
from dataclasses import dataclass

from cabbage_agents.tools.interface import Query
from cabbage_agents.tools.passages import MOST_PASSAGES, is_blocked
from cabbage_agents.tools.web import Web, keywords
from cabbage_contracts.base import Value
from cabbage_contracts.teams import Passage

_PAGE_SIZE = 10
_MOST_PAGES = 3


class _Document(Value):
    title: str
    html_url: str
    publication_date: datetime.date
    type: str | None = None
    abstract: str | None = None
    excerpts: str | None = None

    def passage(self) -> Passage:
        # A proposed rule reads much like one in force, so the kind comes first.
        text = f"{self.type or 'Document'}: {self.abstract or self.excerpts or self.title}"
        return Passage(text=text, source=self.html_url, title=self.title, date=self.publication_date)


class _Page(Value):
    count: int
    total_pages: int = 1
    results: tuple[object, ...] = ()


@dataclass
class Policy:
    web: Web
    base_url: str
    online = True
    description = (
        "Rules and notices of US federal agencies since 1994: pesticide registrations and tolerances, "
        "quarantines, farm programmes. Give two to five keywords, such as an active ingredient or a pest."
    )

    async def search(self, query: Query) -> list[Passage]:
        parameters: dict[str, str | int | list[str]] = {
            "conditions[term]": keywords(query.text),
            "fields[]": list(_Document.model_fields),
            "order": "relevance",
            "per_page": _PAGE_SIZE,
        }
        if query.not_after:
            parameters["conditions[publication_date][lte]"] = query.not_after.isoformat()
        url = f"{self.base_url}/api/v1/documents.json"
        summarised: dict[str, Passage] = {}
        others: dict[str, Passage] = {}
        for number in range(1, _MOST_PAGES + 1):
            page = await self.web.get(url, {**parameters, "page": number}, _Page)
            for document in self.web.records(page.results, _Document):
                (summarised if document.abstract else others)[document.html_url] = document.passage()
            usable = sum(not is_blocked(passage, (), query.not_after) for passage in summarised.values())
            if usable >= MOST_PASSAGES or not page.results or number >= page.total_pages:
                break
        return [*summarised.values(), *others.values()]
