"""Encoding models: from stimulus features to responses, and back."""

from bidsapp.methods.encoding.voxelwise import VoxelwiseRidge

__all__ = ["VoxelwiseRidge"]
