"""One HTML page that needs nothing but itself: a report, or the explorer's empty shell."""

import base64
import hashlib
import zlib
from importlib.resources import files
from typing import Any

import jinja2
import msgspec

from fedquorum.audit.report.detail import detail
from fedquorum.audit.report.rounds import Rounds
from fedquorum.audit.report.view import view

SCRIPTS = (
    "elements.js",
    "tables.js",
    "charts.js",
    "inspector.js",
    "health.js",
    "members.js",
    "chain.js",
    "page.js",
)


def news(rounds: Rounds, since: int | None = None) -> dict[str, Any]:
    """What a page needs that has seen the version `since`, or nothing yet."""
    if since == rounds.version:
        return {}
    changed = [each for each in rounds.settled if since is None or each.version > since]
    return {"is_whole": since is None, "view": view(rounds), "rounds": changed}


def packed(rounds: Rounds, number: int) -> str:
    """One by one, so that a browser opens only the round that is looked at."""
    return base64.b64encode(zlib.compress(msgspec.json.encode(detail(rounds, number)))).decode()


def report_page(rounds: Rounds) -> str:
    details = {each.round: packed(rounds, each.round) for each in rounds.settled}
    return _page("'none'", figures=msgspec.to_builtins(news(rounds)), details=details)


def explorer_page() -> str:
    return _page("'self'")


def _page(may_connect_to: str, **content: object) -> str:
    plotly = (files("plotly") / "package_data" / "plotly.min.js").read_text("utf-8")
    scripts, style = (plotly, "\n".join(map(_asset, SCRIPTS))), _asset("page.css")
    # Plotly styles its elements inline and draws heat maps as images. No style can load anything.
    policy = (
        f"default-src 'none'; script-src {_allowed(*scripts)}; style-src 'unsafe-inline'; "
        f"img-src data: blob:; connect-src {may_connect_to}; base-uri 'none'; form-action 'none'"
    )
    environment = jinja2.Environment(autoescape=True)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    template = environment.from_string(_asset("page.html"))
    return template.render(policy=policy, style=style, scripts=scripts, **content)


def _asset(name: str) -> str:
    return (files("fedquorum.audit.report") / "assets" / name).read_text("utf-8")


def _allowed(*sources: str) -> str:
    digests = (hashlib.sha256(source.encode()).digest() for source in sources)
    return " ".join(f"'sha256-{base64.b64encode(digest).decode()}'" for digest in digests)
