import re

import numpy as np
import pandas as pd
import pytest

from bidsapp.numerics.domain import Domain
from bidsapp.report.blocks import Figure, Heading, Table, Text, Viewer, clusters
from bidsapp.report.figures import new_figure
from bidsapp.report.page import Section, render_page

MARKUP = "</script><img src=x.png onerror=\"document.title='run'\"> $\\oops{$ é"
# Stored from right to left, with the highest value at (-8, 9, 20) mm.
AFFINE = np.array([[-2.0, 0, 0, 0], [0, 3, 0, 0], [0, 0, 4, 0], [0, 0, 0, 1]])
DOMAIN, VALUES = Domain.from_mask(np.ones((5, 4, 6)), AFFINE), np.arange(120.0)


@pytest.fixture(scope="module")
def page():
    blocks = [
        Heading(MARKUP),
        Text(MARKUP, warning=True),
        Figure(new_figure(title=MARKUP)[0], MARKUP),
        Table(pd.DataFrame({MARKUP: [MARKUP]}, [MARKUP]), MARKUP),
        Viewer(VALUES, DOMAIN, MARKUP, MARKUP),
    ]
    done = Section(MARKUP, iter(blocks), methods=MARKUP, citations=[MARKUP], excluded=[MARKUP])
    failed = Section("other", status="failed", reason=MARKUP)
    return render_page(MARKUP, [done, failed], about={MARKUP: MARKUP})


def cells(block):
    return re.findall(r"<td[^>]*>([^<\n]+)</td>", render_page("", [Section("a", [block])]))


def test_text_never_becomes_markup(page):
    assert "<img src=x" not in page
    assert page.count("</script>") == page.count("<script") == 2


def test_the_summary_comes_first_and_methods_cover_only_what_was_done():
    used = {"methods": "Fitted.", "citations": ["A 2001"]}
    sections = [
        Section("a", [Text("Not converged.", True), Text("Fine.")], excluded=["run-2"], **used),
        Section("b", [Text("Found."), Text("Detail.")], **used),
        Section("c", status="skipped", reason="No film.", methods="Unused.", citations=["B 2002"]),
    ]
    summary, rest = render_page("", sections).split("</table>")
    assert all(note in summary for note in ("Not converged.", "Fine.", "Found.", "run-2"))
    assert "No film." in summary and "Detail." not in summary
    assert [rest.count(word) for word in ("Fitted.", "A 2001", "Unused.", "B 2002")] == [1, 1, 0, 0]


def test_tables_round_numbers_and_show_a_meaningful_index():
    frame = pd.DataFrame({"p": [1.23456e-7, 12345.6, np.nan], "n": [1000, 2, 3]}, list("abc"))
    expected = ["a", "1.23e-07", "1000", "b", "12346", "2", "c", "n/a", "3"]
    assert cells(Table(frame, "")) == expected
    assert cells(Table(frame.reset_index(drop=True).tail(1), "")) == ["n/a", "3"]


def test_clusters_give_a_table_or_say_why_not():
    found = clusters(VALUES, DOMAIN, 117, title="a", unit="z")
    assert cells(found) == ["-8", "9", "20", "119", "2", "48"]
    assert "nowhere" in clusters(VALUES, DOMAIN, 200, title="a", unit="z").text


@pytest.mark.slow
def test_the_page_works_in_a_browser_without_errors_or_requests(page, browser, tmp_path):
    path = tmp_path / "page.html"
    path.write_text(page, "utf-8")
    browser.open(path)

    reading = "viewersReady.then(() => document.querySelector('output').textContent)"
    assert browser.evaluate(reading) == f"(-8, 9, 20) mm: {MARKUP} = 119"
    axial = "document.querySelectorAll('.views canvas')[2]"
    box = browser.evaluate(f"{axial}.scrollIntoView(), {axial}.getBoundingClientRect().toJSON()")
    corner = {"x": box["right"] - 2, "y": box["bottom"] - 2, "button": "left", "buttons": 1}
    browser.call("Input.dispatchMouseEvent", type="mousePressed", clickCount=1, **corner)
    assert browser.evaluate(reading) == f"(0, 0, 20) mm: {MARKUP} = 5"

    shown = "[...document.querySelectorAll('title, h1, h2, li, dd')].map(e => e.textContent)"
    assert browser.evaluate(shown) == [MARKUP, MARKUP, MARKUP, "Methods", MARKUP, MARKUP]
    assert browser.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True]
    assert browser.errors() == []
    assert browser.requests() == [path.as_uri()]
