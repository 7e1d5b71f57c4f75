import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bidsapp.errors import BadData
from bidsapp.io.names import format_entities, natural_key, parse_name, to_label, to_labels

labels = st.from_regex(r"[A-Za-z0-9]{1,8}", fullmatch=True)


@given(st.dictionaries(st.sampled_from(["sub", "task", "run", "desc", "own"]), labels, min_size=1))
def test_a_name_gives_back_its_entities(entities):
    name = parse_name(f"{format_entities(entities)}_bold.func.gii")
    assert name == (entities, "bold", ".func.gii")


@given(st.text())
def test_any_text_gives_a_label_that_maps_to_itself(text):
    assert re.fullmatch(r"[A-Za-z0-9]+", label := to_label(text))
    assert to_label(label) == label


def test_labels_keep_conditions_apart():
    names = ["left hand", "go-left", "café", "CS+", "CS-", "-1", "1", "1.5", "15", "../x", "顔"]
    expected = "leftHand goLeft cafe CSplus CSminus minus1 1 1p5 15 x u9854"
    assert list(to_labels(names).values()) == expected.split()
    assert [to_label(name) for name in ("\u2212house", "CS\u2013")] == ["minushouse", "CSminus"]


@pytest.mark.parametrize("names", [["a b", "a-b"], ["Face", "face"], ["é", "e"]])
def test_names_that_collide_are_refused(names):
    with pytest.raises(BadData, match="collide"):
        to_labels(names)


def test_run_10_sorts_after_run_2():
    assert sorted(["run-10", "run-2"], key=natural_key) == ["run-2", "run-10"]
