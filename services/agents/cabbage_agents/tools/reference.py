"""The opening sections of Wikipedia's articles, as they are today."""

from dataclasses import dataclass
from urllib.parse import quote

from cabbage_agents.tools.interface import Query, ToolError
from cabbage_agents.tools.web import Parameters, Web, keywords
from cabbage_contracts.base import Value, well_formed
from cabbage_contracts.teams import Passage

_HITS = 7  # some will be disambiguation pages
_PASSING = ("ratelimited", "maxlag", "cirrussearch-too-busy-error", "cirrussearch-backend-error")


class _Article(Value):
    """A search hit or a page. Each has some of these fields."""

    title: str
    snippet: str | None = None
    extract: str | None = None
    fullurl: str | None = None
    pageprops: dict[str, object] | None = None


class _Results(Value):
    search: tuple[object, ...]
    pages: tuple[object, ...] = ()


class _Error(Value):
    code: str
    info: str = "no reason given"


class _Reply(Value):
    query: _Results | None = None
    error: _Error | None = None


@dataclass
class Reference:
    web: Web
    base_url: str
    online = True
    description = (
        "Encyclopedia articles: what a plant, insect, disease or practice is, and how to recognise it. "
        "Give its common or scientific name."
    )

    async def search(self, query: Query) -> list[Passage]:
        words = keywords(query.text)
        # The ranking and the extracts in one request, since it is requests that are rationed.
        parameters: Parameters = {
            **{"action": "query", "format": "json", "formatversion": 2},
            **{"list": "search", "srsearch": words, "srlimit": _HITS, "srprop": "snippet"},
            **{"generator": "search", "gsrsearch": words, "gsrlimit": _HITS},
            **{"prop": "extracts|info|pageprops", "inprop": "url", "ppprop": "disambiguation"},
            **{"exintro": 1, "explaintext": 1, "exlimit": _HITS},
        }
        reply = await self.web.get(f"{self.base_url}/w/api.php", parameters, _Reply)
        if error := reply.error:
            message = f"Wikipedia reported {error.code} ({error.info})"
            raise ToolError(message, retry_after=5 if error.code in _PASSING else None)
        if reply.query is None:
            raise self.web.malformed()
        pages = {page.title: page for page in self.web.records(reply.query.pages, _Article)}
        passages = []
        for hit in self.web.records(reply.query.search, _Article):
            page = pages.get(hit.title, hit)
            if "disambiguation" not in (page.pageprops or {}):
                name = quote(well_formed(hit.title).replace(" ", "_"))
                url = page.fullurl or f"https://en.wikipedia.org/wiki/{name}"
                passages.append(Passage(text=page.extract or hit.snippet or "", source=url, title=hit.title))
        return passages
