"""Printing URLs that may carry credentials."""

import re


def public(url: str) -> str:
    """Return `url` without its user, password and query, also where they were not escaped."""
    if url.startswith(("file:", "sqlite:")):
        return url
    scheme = match[0] if (match := re.match(r"[\w+.-]+://", url)) else ""
    rest = re.sub(r"(?is)[?&\s]\w*(password|secret|token)=.*", "", url.removeprefix(scheme))
    return scheme + rest.rpartition("@")[2].partition("?")[0]
