"""A plan as one HTML file that needs no network. Users' text reaches it only as JSON, and is shown as text."""

from __future__ import annotations

import base64
import hashlib
import html
import json
from importlib import resources
from string import Template

from boxing.reports.facts import Facts
from boxing.reports.page_data import page_data

_SCRIPTS = ("common.js", "table.js", "timeline.js", "graph.js", "details.js", "page.js")


def _asset(name: str) -> str:
    return (resources.files("boxing.reports") / "assets" / name).read_text("utf-8")


def page(facts: Facts) -> str:
    script = "\n".join(map(_asset, _SCRIPTS))
    return Template(_asset("page.html")).substitute(
        style=_asset("page.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        # With no "<" in it, nothing in the data can end its element.
        data=json.dumps(page_data(facts), separators=(",", ":")).replace("<", "\\u003c"),
    )


def framed(facts: Facts) -> str:
    """For a notebook, whose styles and scripts must stay apart from the page's."""
    return (
        f'<iframe title="Plan" sandbox="allow-scripts" srcdoc="{html.escape(page(facts))}" '
        'style="width: 100%; height: 760px; border: 0"></iframe>'
    )
