"""Contrasts written with the names of conditions, such as ``(face + body) / 2 - house``."""

import re
import unicodedata
from collections.abc import Sequence
from difflib import get_close_matches
from typing import Any, NoReturn

import numpy as np

_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_OPERATORS = "-+*/();"
_QUOTES = "\"'`"
_DEEPEST = 50
# What word processors and PDF files make of the signs on a keyboard.
_TYPESET = {
    "-": "\u2010\u2011\u2012\u2013\u2014\u2015\u2212\ufe63\uff0d",
    "*": "\u00d7\u2217",
    '"': "\u201c\u201d\u201e",
    "'": "\u2018\u2019",
    "": "\u00ad\u200b\u200e\u200f\u2060\ufeff",
}
_TYPED = {ord(sign): typed for typed, signs in _TYPESET.items() for sign in signs}

Value = float | np.ndarray


def contrast_weights(contrast: Any, conditions: Sequence[str]) -> np.ndarray:
    """The weights of a contrast, of shape (rows, conditions).

    Parameters
    ----------
    contrast : str, sequence of str, or array
        An expression of conditions, numbers, ``+ - * /`` and brackets; or the weights
        themselves. Several expressions, in a list or joined by ``;``, make an F contrast.
        A name is written as it is, even with spaces or hyphens, and the longest that fits is
        taken. It may also be quoted. A condition named ``2`` is that condition, except in
        ``2 * face`` or ``face / 2``. Typeset dashes, quotes and spaces count as plain ones.
    conditions : sequence of str
    """
    texts = [contrast] if isinstance(contrast, str) else list(contrast)
    if all(isinstance(text, str) for text in texts):
        rows = [row for text in texts for row in _Parser(text, list(conditions)).rows()]
        weights = np.array(rows, float)
    else:
        weights = np.atleast_2d(np.asarray(contrast, float))
    if weights.ndim != 2 or weights.shape[1] != len(conditions) or not np.isfinite(weights).all():
        raise ValueError(f"A contrast needs a finite weight for each of {list(conditions)}.")
    if not weights.any(axis=1).all():
        raise ValueError(f"The weights of the contrast {contrast!r} are all zero.")
    return weights


def _plain(text: str) -> str:
    """One spelling for text that looks alike: accents, dashes, quotes and spaces."""
    return " ".join(unicodedata.normalize("NFC", text).translate(_TYPED).split())


class _Parser:
    """Recursive descent, in which a value is a number or a vector of weights."""

    def __init__(self, text: str, conditions: list[str]):
        self.text, self.written = text, conditions
        self.conditions, self.rest = [_plain(name) for name in conditions], _plain(text)

    def rows(self) -> list[np.ndarray]:
        if self.text in self.written:
            return [np.eye(len(self.written))[self.written.index(self.text)]]
        quoted = re.fullmatch(f"([{_QUOTES}])((?:(?!\\1).)*)\\1", self.rest)
        if quoted and not self._name()[1]:
            self.rest = quoted[2].strip()
        rows = [self._weights(self._sum(0))]
        while self._take(";"):
            rows.append(self._weights(self._sum(0)))
        if self.rest:
            self._fail(f"expected + or - before {self.rest!r}")
        return rows

    def _sum(self, depth: int) -> Value:
        total = self._product(depth)
        while sign := self._take("+-"):
            term = self._weights(self._product(depth))
            total = self._weights(total) + (term if sign == "+" else -term)
        return total

    def _product(self, depth: int) -> Value:
        value = self._factor(depth, numeric=False)
        while operator := self._take("*/"):
            other = self._factor(depth, numeric=operator == "/" or np.ndim(value) > 0)
            if np.ndim(other) and (operator == "/" or np.ndim(value)):
                self._fail("conditions can only be multiplied or divided by numbers")
            if operator == "/" and other == 0:
                self._fail("it divides by zero")
            value = value * other if operator == "*" else value / other
        return value

    def _factor(self, depth: int, numeric: bool) -> Value:
        if depth > _DEEPEST:
            self._fail("it is nested too deeply")
        name, length = self._name()
        number = re.match(_NUMBER, self.rest)
        if number and number.end() >= length and (not length or self._scales(length, numeric)):
            self._advance(number.end())
            return float(number.group())
        if length:
            self._require_one_meaning(name, quoted=length > len(name))
            self._advance(length)
            return np.eye(len(self.conditions))[self.conditions.index(name)]
        if sign := self._take("+-"):
            return self._factor(depth + 1, numeric) * (1 if sign == "+" else -1)
        if self._take("("):
            value = self._sum(depth + 1)
            if not self._take(")"):
                self._fail("a bracket is not closed")
            return value
        return self._unknown()

    def _require_one_meaning(self, name: str, quoted: bool) -> None:
        if self.conditions.count(name) > 1:
            self._fail(f"several conditions look like {name!r}")
        parts = [part.strip() for part in name.split("-")]
        retyped = self.written[self.conditions.index(name)] not in self.text
        if retyped and not quoted and len(parts) > 1 and set(parts) <= set(self.conditions):
            self._fail(f"{name!r} may be a condition or a difference; put each name in quotes")

    def _scales(self, length: int, numeric: bool) -> bool:
        """Whether text that is both a number and a name is meant as the number."""
        return numeric or self.rest[length:].lstrip().startswith("*")

    def _name(self) -> tuple[str, int]:
        """The longest condition that starts here and is followed by an operator or the end."""
        fits = [
            (name, len(written))
            for name in self.conditions
            for written in (quote + name + quote for quote in ("", *_QUOTES))
            if self.rest.startswith(written)
            and self.rest[len(written) :].lstrip()[:1] in _OPERATORS
        ]
        return max(fits, key=lambda fit: fit[1], default=("", 0))

    def _unknown(self) -> NoReturn:
        word = re.split(r"\s[-+]|[+*/();]", self.rest)[0].strip(" " + _QUOTES)
        if not word:
            self._fail("a condition is missing")
        if word in self.conditions:
            self._fail("a quote is not closed")
        if re.search(r"[<>]| vs\.? ", word) and not re.search("[<>]", "".join(self.conditions)):
            self._fail("a comparison is written as a difference, such as 'a - b' for a > b")
        close = get_close_matches(word, self.conditions, n=1)
        self._fail(f"there is no condition {word!r}" + "".join(f" (is it {c!r}?)" for c in close))

    def _weights(self, value: Value) -> np.ndarray:
        if not isinstance(value, np.ndarray):
            self._fail(f"the number {value:g} is no condition and multiplies none")
        return value

    def _take(self, symbols: str) -> str:
        symbol = self.rest[:1]
        if not symbol or symbol not in symbols:
            return ""
        self._advance(1)
        return symbol

    def _advance(self, length: int) -> None:
        self.rest = self.rest[length:].lstrip()

    def _fail(self, reason: str) -> NoReturn:
        names = ", ".join(map(repr, self.written))
        raise ValueError(f"In the contrast {self.text!r}, {reason}. The conditions are {names}.")
