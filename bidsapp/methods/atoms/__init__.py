"""Sparse spatial dictionaries of BOLD runs."""

from bidsapp.methods.atoms.dictionary import OnlineDictionary
from bidsapp.methods.atoms.scales import Scale, learn_scales, match_atoms

__all__ = ["OnlineDictionary", "Scale", "learn_scales", "match_atoms"]
