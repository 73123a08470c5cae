"""A loopback server that speaks Open-Meteo, Europe PMC, the Federal Register and Wikipedia.

    with SourceServer() as sources:
        sources.always["policy"] = Reply(status=503)             # for every request
        sources.next["literature"] += [Reply(status=429), {...}] # for one request each; a dict is JSON
        sources.papers = [paper(1, abstractText="...")]          # or change what it holds

The routes are geocoding, weather, literature, policy and reference. All content is made up.
"""

import datetime
import json
import re
import threading
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

_ROUTES = {
    "/v1/search": "geocoding",
    "/v1/archive": "weather",
    "/v1/forecast": "weather",
    "/europepmc/webservices/rest/search": "literature",
    "/api/v1/documents.json": "policy",
    "/w/api.php": "reference",
}
_VARIABLES = ("OPEN_METEO", "EUROPE_PMC", "FEDERAL_REGISTER", "WIKIPEDIA")


@dataclass
class Reply:
    body: object = b""  # bytes, or anything to send as JSON
    status: int = 200
    headers: dict = field(default_factory=dict)
    silent: bool = False  # never answers


@dataclass
class Request:
    route: str | None
    path: str
    query: dict  # a repeated parameter is a list
    headers: dict


def place(name, latitude, longitude, admin1, admin2=None, country=("US", "United States"), **more):
    fields = {"id": 1, "name": name, "latitude": latitude, "longitude": longitude, "feature_code": "PPL"}
    fields |= {"country_code": country[0], "country": country[1], "admin1": admin1, "admin2": admin2, **more}
    return {key: value for key, value in fields.items() if value is not None}


def paper(number, **changes):
    fields = {
        "id": str(number),
        "source": "MED",
        "title": f"Tar spot of maize, trial {number}",
        "firstPublicationDate": "2015-04-01",
        "abstractText": "<h4>Results</h4>Long leaf wetness favours <i>Phyllachora maydis</i> (p<0.05).",
    }
    return {key: value for key, value in (fields | changes).items() if value is not None}


def rule(number, **changes):
    return {
        "title": f"Fungicide tolerances, part {number}",
        "type": "Rule",
        "abstract": "This regulation sets tolerances for residues of a fungicide on maize.",
        "excerpts": None,
        "document_number": f"2015-{number:05}",
        "publication_date": "2015-01-05",
        "html_url": f"https://example.org/d/2015-{number:05}",
    } | changes


def article(title, extract, **more):
    url = f"https://en.wikipedia.org/wiki/{title.replace(' ', '_')}"
    return {"ns": 0, "title": title, "extract": extract, "fullurl": url, **more}


class SourceServer:
    def __init__(self):
        self.requests = []
        self.always = {}
        self.next = defaultdict(list)
        self.places = [
            place("Montgomery", 32.37, -86.3, "Alabama", "Montgomery", population=200_000),
            place("Montgomery County Airport", 30.35, -95.41, "Texas", "Montgomery", feature_code="AIRP"),
            place("Montgomery Village", 39.18, -77.2, "Maryland", "Montgomery", population=32_000),
            place("Prince George", 37.22, -77.29, "Virginia", "Prince George", population=2000),
            place("Rockville", 39.08, -77.15, "Maryland", "Montgomery", population=67_000),
            place("Ames", 30.05, -94.74, "Texas", "Liberty", population=1000),
            place("Ames", 42.03, -93.62, "Iowa", "Story", population=66_000),
            place("Iowa", 30.24, -93.01, "Louisiana", "Calcasieu", population=3000),
            place("Toowoomba", -27.56, 151.95, "Queensland", country=("AU", "Australia"), population=140_000),
        ]
        self.day = lambda date: (24.0, 12.0, 5.0 if date.day % 7 == 0 else 0.0)  # high, low, rain
        self.papers = [paper(1), paper(2)]
        self.rules = [rule(1), rule(2)]
        self.articles = [
            article("Corn smut", "Corn smut is a disease of maize. A fungus forms grey galls on the ears."),
            article("Maize", "Maize is a tall grass that is grown for its grain."),
        ]
        self._stopped = threading.Event()

    def __enter__(self):
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.sources = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self.env = {f"{name}_BASE_URL": self.url for name in _VARIABLES}
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        """Connections are refused from now on."""
        self._stopped.set()
        self._server.shutdown()
        self._server.server_close()

    def asked(self, route):
        """The parameters of each request to a route."""
        return [request.query for request in self.requests if request.route == route]

    def _reply(self, request):
        self.requests.append(request)
        if request.route is None:
            return Reply(status=404)
        with suppress(IndexError):
            return self.next[request.route].pop(0)
        if request.route in self.always:
            return self.always[request.route]
        return getattr(self, f"_{request.route}")(request)

    def _geocoding(self, request):
        name, country = request.query["name"].lower(), request.query.get("countryCode")
        hits = [hit for hit in self.places if hit["name"].lower().startswith(name)]
        hits = [hit for hit in hits if country in (None, hit["country_code"])]
        return {"generationtime_ms": 0.5} | ({"results": hits} if hits else {})

    def _weather(self, request):
        query, today = request.query, datetime.date.today()
        first, last = (datetime.date.fromisoformat(query[name]) for name in ("start_date", "end_date"))
        archive = request.path == "/v1/archive"
        if first < (datetime.date(1940, 1, 1) if archive else today - datetime.timedelta(92)):
            return Reply({"error": True, "reason": "Parameter 'start_date' is out of allowed range"}, 400)
        dates = [first + datetime.timedelta(days) for days in range((last - first).days + 1)]
        rows = [(None,) * 3 if archive and (today - date).days < 5 else self.day(date) for date in dates]
        names = ("temperature_2m_max", "temperature_2m_min", "precipitation_sum")
        columns = dict(zip(names, zip(*rows, strict=True), strict=True))
        return {
            "latitude": float(query["latitude"]),
            "longitude": float(query["longitude"]),
            "timezone": "GMT",
            "daily_units": {"time": "iso8601", **dict(zip(names, ("°C", "°C", "mm"), strict=True))},
            "daily": {"time": list(map(str, dates))} | {n: columns[n] for n in query["daily"].split(",")},
        }

    def _literature(self, request):
        query = request.query
        limit = re.search(r"FIRST_PDATE:\[\S+ TO (\S+)\]", query["query"])
        papers = [one for one in self.papers if not limit or one.get("firstPublicationDate", "") <= limit[1]]
        start = int(query["cursorMark"].replace("*", "0").removeprefix("Ao+/="))
        end = start + int(query["pageSize"])
        more = {"nextCursorMark": f"Ao+/={end}"} if end < len(papers) else {}
        return {"hitCount": len(papers), **more, "resultList": {"result": papers[start:end]}}

    def _policy(self, request):
        query = request.query
        limit = query.get("conditions[publication_date][lte]", "9999")
        if not (rules := [one for one in self.rules if one["publication_date"] <= limit]):
            return {"count": 0, "description": "Documents matching the term"}
        size, page = int(query["per_page"]), int(query.get("page", 1))
        results = [
            {name: one[name] for name in query["fields[]"]} for one in rules[(page - 1) * size :][:size]
        ]
        return {"count": len(rules), "total_pages": -(-len(rules) // size), "results": results}

    def _reference(self, request):
        size = int(request.query["srlimit"])
        pages = [{"pageid": n, "index": n, **one} for n, one in enumerate(self.articles[:size], 1)]
        snippet = 'a <span class="searchmatch">maize</span> disease'
        hits = [{"pageid": page["pageid"], "title": page["title"], "snippet": snippet} for page in pages]
        query = {"searchinfo": {"totalhits": len(self.articles)}, "search": hits}
        more = {"continue": {"sroffset": size, "continue": "-||"}} if len(self.articles) > size else {}
        # Pages don't come in the order of the search.
        return {"batchcomplete": True, **more, "query": query | ({"pages": pages[::-1]} if pages else {})}


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        sources, url = self.server.sources, urlsplit(self.path)
        query = {name: values if values[1:] else values[0] for name, values in parse_qs(url.query).items()}
        reply = sources._reply(Request(_ROUTES.get(url.path), url.path, query, dict(self.headers)))
        reply = reply if isinstance(reply, Reply) else Reply(reply)
        if reply.silent:
            sources._stopped.wait()
            return
        body = reply.body if isinstance(reply.body, bytes) else json.dumps(reply.body).encode()
        headers = {"Content-Type": "application/json", "Content-Length": len(body), **reply.headers}
        with suppress(ConnectionError):
            self.send_response(reply.status)
            for name, value in headers.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(body)
