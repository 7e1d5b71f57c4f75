"""Averages of brain maps by optimal transport, which keep foci that differ a little in place."""

from bidsapp.methods.transport.barycenter import Barycenter

__all__ = ["Barycenter"]
