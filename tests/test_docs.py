import re

import pytest

from kingbase_mcp.settings.server import Settings
from scripts.reference import ROOT, pages

DOCUMENTS = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def test_the_reference_is_current():
    stale = [path.name for path, text in pages().items() if path.read_text(encoding="utf-8") != text]
    assert not stale, "run `just docs`"


def test_the_reference_has_every_setting():
    page = pages()[ROOT / "docs/settings.md"]
    assert [name for name in Settings.model_fields if f"| `{name.upper()}` |" not in page] == []


def prose(document):
    return re.sub(r"(?ms)^ *```.*?^ *```", "", document.read_text(encoding="utf-8"))


def anchors(document):
    """As GitHub makes them from headings."""
    headings = re.findall(r"(?m)^#+ (.+)", prose(document))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(document, link):
    path, _, anchor = link.partition("#")
    target = document.parent / path if path else document
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("document", DOCUMENTS, ids=lambda path: path.name)
def test_links_and_anchors_lead_somewhere(document):
    links = re.findall(r"\]\((?!\w+:)([^)\s]+)", prose(document))
    assert [link for link in links if not resolves(document, link)] == []


def test_pages_that_the_source_names_exist():
    source = "".join(path.read_text(encoding="utf-8") for path in ROOT.glob("src/**/*.py"))
    pages_named = set(re.findall(r"docs/[\w-]+\.md", source))
    assert pages_named and [page for page in pages_named if not (ROOT / page).exists()] == []
