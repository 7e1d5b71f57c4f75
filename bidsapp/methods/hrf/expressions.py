"""Contrasts written with the names of conditions, such as ``(face + body) / 2 - house``."""

import re
import unicodedata
from collections.abc import Sequence
from difflib import get_close_matches
from typing import Any, NoReturn

import numpy as np

_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_OPERATORS = "-+*/();"
_DEEPEST = 50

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
        ``2 * face`` or ``face / 2``.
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


def _composed(text: str) -> str:
    """Keyboards and files differ in how they encode an accent."""
    return unicodedata.normalize("NFC", text)


class _Parser:
    """Recursive descent, in which a value is a number or a vector of weights."""

    def __init__(self, text: str, conditions: list[str]):
        self.text, self.conditions = text, [_composed(name) for name in conditions]
        self.rest = _composed(text if text in conditions else text.strip())

    def rows(self) -> list[np.ndarray]:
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

    def _scales(self, length: int, numeric: bool) -> bool:
        """Whether text that is both a number and a name is meant as the number."""
        return numeric or self.rest[length:].lstrip().startswith("*")

    def _name(self) -> tuple[str, int]:
        """The longest condition that starts here and is followed by an operator or the end."""
        fits = [
            (name, len(written))
            for name in self.conditions
            for written in (name, f'"{name}"', f"'{name}'", f"`{name}`")
            if self.rest.startswith(written)
            and self.rest[len(written) :].lstrip()[:1] in _OPERATORS
        ]
        return max(fits, key=lambda fit: fit[1], default=("", 0))

    def _unknown(self) -> NoReturn:
        word = re.split(r"\s[-+]|[+*/();]", self.rest)[0].strip(" \"'`")
        if not word:
            self._fail("a condition is missing")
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
        names = ", ".join(map(repr, self.conditions))
        raise ValueError(f"In the contrast {self.text!r}, {reason}. The conditions are {names}.")
