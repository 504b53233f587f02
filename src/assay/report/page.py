"""A report as one page that needs nothing else. Its script builds the page from data, as text only."""

from __future__ import annotations

import base64
import hashlib
import html
import json
from importlib.resources import files
from typing import TYPE_CHECKING

from assay.report.page_data import page_data

if TYPE_CHECKING:
    from assay.report.report import Report


def page(report: Report) -> str:
    markup, style, script = (
        files("assay.report").joinpath(f"page.{kind}").read_text("utf-8") for kind in ("html", "css", "js")
    )
    # With no "<" in it, no name can end the element that holds the data.
    data = json.dumps(page_data(report), separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")
    policy = f"default-src 'none'; style-src {_digest(style)}; script-src {_digest(script)}"
    return markup.format(policy=policy, style=style, script=script, data=data)


def framed(report: Report) -> str:
    """A page inside another, such as a notebook. Neither can reach the other's styles or scripts."""
    height = 1030 if report.kernels or report.host_calls else 600 if report._plan else 200
    return (
        f'<iframe title="Assay report" sandbox="allow-scripts" style="width:100%;height:{height}px;border:0" '
        f'srcdoc="{html.escape(page(report))}"></iframe>'
    )


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
