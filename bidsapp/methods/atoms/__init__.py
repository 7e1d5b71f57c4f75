"""Sparse spatial dictionaries of BOLD runs."""

from bidsapp.methods.atoms.dictionary import OnlineDictionary

__all__ = ["OnlineDictionary"]
