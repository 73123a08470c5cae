"""Markdown, read as the page that it renders to."""

import re

import yaml
from markdown_it import MarkdownIt
from selectolax.lexbor import LexborHTMLParser

from cabbage_agents.documents.formats.document import Document, Findings, Remark
from cabbage_agents.documents.formats.html import sections_of
from cabbage_agents.documents.formats.provenance import with_fields

_FRONT_MATTER = re.compile(r"---[ \t]*\n(.*?)\n(?:---|\.\.\.)[ \t]*(?:\n|\Z)", re.DOTALL)
_FIELD = re.compile(r"^(\w+):[ \t]*[\"']?(.*?)[\"']?[ \t]*$", re.MULTILINE)
_RENDERER = MarkdownIt("js-default", {"html": True})


def read_markdown(text: str) -> Findings:
    fields: dict[str, object] = {}
    if (found := _FRONT_MATTER.match(text)) and _FIELD.search(found[1]):
        try:
            # This loader leaves every value as text, so a date that doesn't exist is no error yet.
            loaded = yaml.load(found[1], yaml.BaseLoader)
        except (yaml.YAMLError, RecursionError):
            yield Remark("Its front matter is not valid YAML, so it was read line by line.")
            loaded = dict(_FIELD.findall(found[1]))
        if isinstance(loaded, dict):
            fields = {name.lower(): value for name, value in loaded.items() if isinstance(value, str)}
            text = text[found.end() :]
    page = LexborHTMLParser(f"<body>{_RENDERER.render(text)}")
    yield from with_fields(Document(sections_of(page.body, set()), str(fields.get("title", ""))), fields)
