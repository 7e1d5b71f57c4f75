"""Figures and HTML.

A stage's report yields the blocks of ``blocks``, with figures from ``figures`` (any plot, and
matrices) and ``brains`` (maps and graphs); ``page`` turns them into one self-contained file.
"""
