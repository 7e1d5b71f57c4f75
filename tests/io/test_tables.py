import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bidsapp.errors import BadData
from bidsapp.io.tables import numbers, read_arrays, read_numbers, read_table

CLEAN = "onset\tname\n1.5\tNone\n2\tn/a\n-3e1\tcafé\n4\tNA\n"
SAVED_AGAIN = {
    "BOM": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "stray spaces": CLEAN.replace("\t", " \t ").replace("\n", "\u00a0\n"),
    "blank lines": "\n" + CLEAN.replace("\n", "\n\n\t\n"),
    "trailing tabs": CLEAN.replace("\n", "\t\t\n"),
    "quotes": CLEAN.replace("café", '"café"'),
    "decomposed accent": CLEAN.replace("é", "e\u0301"),
    "empty cell": CLEAN.replace("n/a", ""),
    "no final newline": CLEAN.rstrip(),
}


@pytest.mark.parametrize("text", SAVED_AGAIN.values(), ids=SAVED_AGAIN)
def test_a_table_saved_again_reads_the_same(text, tmp_path):
    (path := tmp_path / "t.tsv").write_bytes(text.encode())
    table = read_table(path)
    assert table["name"].tolist() == ["None", None, "café", "NA"]
    assert numbers(table, "onset", path).tolist() == [1.5, 2, -30, 4]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN.replace("\t", ",").encode(), "commas but no tabs"),
        (CLEAN.replace("\t", ";").encode(), "semicolons but no tabs"),
        (CLEAN.replace("1.5", "1,5").encode(), "line 2.*decimal comma"),
        (CLEAN.replace("1.5", "NaN").encode(), "line 2.*not a number"),
        (CLEAN.replace("2\tn/a", "2").encode(), "line 3: 1 cells"),
        (CLEAN.replace("None", '"None').encode(), "quotation mark"),
        (CLEAN.replace("name", "onset").encode(), "more than one column"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        (CLEAN.encode("latin-1"), "UTF-8"),
        (b"", "empty"),
    ],
)
def test_what_bids_forbids_is_refused_with_its_cause(content, cause, tmp_path):
    (path := tmp_path / "t.tsv").write_bytes(content)
    with pytest.raises(BadData, match=f"t.tsv.*{cause}"):
        numbers(read_table(path), "onset", path)


@given(st.lists(st.tuples(*[st.none() | st.floats(-1e9, 1e9)] * 2), min_size=1))
def test_the_fast_and_the_general_reader_of_numbers_agree(tmp_path_factory, rows):
    path = tmp_path_factory.mktemp("numbers") / "t.tsv"
    body = "".join("\t".join("n/a" if v is None else repr(v) for v in row) + "\n" for row in rows)
    for header in ("a\tb\n", "a \tb\n"):
        path.write_text(header + body)
        np.testing.assert_array_equal(read_numbers(path)[["a", "b"]], np.array(rows, float))


@given(st.text('ab1.,\t\n\r" '))
def test_any_text_is_read_or_refused_cleanly(tmp_path_factory, text):
    (path := tmp_path_factory.mktemp("any") / "t.tsv").write_text(text)
    try:
        table = read_table(path)
    except BadData as error:
        assert "t.tsv" in str(error)
    else:
        assert all(cell is None or cell == cell.strip() != "" for cell in table.to_numpy().flat)


def test_pickled_arrays_are_refused(tmp_path):
    np.savez(tmp_path / "m.npz", a=np.array([{}]))
    with pytest.raises(BadData, match="plain arrays"):
        read_arrays(tmp_path / "m.npz")
