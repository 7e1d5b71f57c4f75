"""A BIDS App for statistical learning on fMRI."""

__version__ = "0.2.0"
