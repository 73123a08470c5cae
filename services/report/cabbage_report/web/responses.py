"""A template as a response."""

from typing import Any

from fastapi.responses import HTMLResponse

from cabbage_report.web.rendering import render


def page(template: str, status_code: int = 200, /, **context: Any) -> HTMLResponse:
    return HTMLResponse(render(f"{template}.html", **context), status_code)
