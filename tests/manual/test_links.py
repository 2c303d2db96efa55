from urllib.parse import urlsplit

from tests.manual.pages import PAGES, README, ROOT, anchors, links


def resolves(page, link):
    address = urlsplit(link)
    target = (page.parent / address.path).resolve() if address.path else page
    if address.fragment and target.exists():
        return address.fragment in anchors(target)
    return target.exists()


def test_every_relative_link_and_anchor_resolves():
    relative = [(page, link) for page in PAGES for link in links(page) if not urlsplit(link).scheme]
    assert (README, "docs/report.png") in relative
    assert [f"{page.name}: {link}" for page, link in relative if not resolves(page, link)] == []


def test_the_readme_links_to_every_page():
    assert {str(page.relative_to(ROOT)) for page in PAGES if page != README} - set(links(README)) == set()
