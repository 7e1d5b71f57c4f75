"""A BIDS App for statistical learning on fMRI."""

__version__ = "0.1.0"
