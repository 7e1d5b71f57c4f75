import unicodedata

import numpy as np
import pytest

from bidsapp.methods.hrf import contrast_weights

NAMES = ["face", "house", "left hand", "no-go", "go", "café", "CS+", "CS-", "2", "l’eau", "1–2"]


def weights(text, names=NAMES):
    (row,) = contrast_weights(text, names)
    return {name: weight for name, weight in zip(names, row, strict=True) if weight}


@pytest.mark.parametrize(
    "text",
    [
        "face-house",
        " face  -\thouse\n",
        "-house + face",
        "face\u00a0-\u00a0house",
        "face\u202f\u2212\u202fhouse",
        "face \u2013 house",
        "face\u2014house",
        "face\u2011house",
        "\ufefffa\u00adce - house\u200b",
        "“face” - ‘house’",
        "“face - house”",
        "'face' - `house`",
        "2 × (face - house) / 2",
    ],
)
def test_a_difference_as_people_type_or_paste_it(text):
    assert weights(text) == {"face": 1, "house": -1}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("no-go - go", {"no-go": 1, "go": -1}),
        ("go-no-go", {"go": 1, "no-go": -1}),
        ("no\u2011go \u2212 go", {"no-go": 1, "go": -1}),
        ("left\u00a0hand \u2013 face", {"left hand": 1, "face": -1}),
        (unicodedata.normalize("NFD", "café - go"), {"café": 1, "go": -1}),
        ("CS+ - CS-", {"CS+": 1, "CS-": -1}),
        ("CS+-CS\u2212", {"CS+": 1, "CS-": -1}),
        ("l'eau - 1-2", {"l’eau": 1, "1–2": -1}),
        ("2 - 2 * face", {"2": 1, "face": -2}),
        ("(face + house) / 2 - .5*go", {"face": 0.5, "house": 0.5, "go": -0.5}),
    ],
)
def test_any_name_can_be_written(text, expected):
    assert weights(text) == expected


def test_a_name_that_could_be_a_difference():
    names = ["left", "hand", "left-hand"]
    assert weights("left-hand - left", names) == {"left-hand": 1, "left": -1}
    assert weights("'left'-'hand'", names) == {"left": 1, "hand": -1}
    assert weights("left - hand", names) == {"left": 1, "hand": -1}
    with pytest.raises(ValueError, match="a condition or a difference"):
        weights("left\u2212hand", names)


def test_names_that_look_alike_are_never_guessed():
    names = ["a b", "a\u00a0b", "c"]
    assert weights("a\u00a0b", names) == {"a\u00a0b": 1}
    with pytest.raises(ValueError, match="several conditions look like"):
        weights("a b - c", names)


def test_several_rows_make_an_f_contrast():
    for contrast in ("a - b; c", ["a - b", "c"], [[1, -1, 0], [0, 0, 1]]):
        np.testing.assert_array_equal(contrast_weights(contrast, "abc"), [[1, -1, 0], [0, 0, 1]])


@pytest.mark.parametrize(
    ("contrast", "message"),
    [
        ("Face - house", r"no condition 'Face' \(is it 'face'\?\)"),
        ("cafe - go", r"is it 'café'"),
        ("face > house", "written as a difference"),
        ("face vs house", "written as a difference"),
        ("“face - house", "quote is not closed"),
        ("(face - house", "bracket is not closed"),
        ("face -", "a condition is missing"),
        ("", "a condition is missing"),
        ("face * house", "only be multiplied"),
        ("face / 0", "divides by zero"),
        ("face - 1", "number 1 is no condition"),
        ("0,5 * face", "number 0 is no condition"),
        ("face - face", "all zero"),
        ("(" * 2000 + "face", "nested too deeply"),
        ([1, -1], "a finite weight for each"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_mistakes_are_named(contrast, message):
    with pytest.raises(ValueError, match=message):
        contrast_weights(contrast, NAMES)
