"""Fused kernels for Gumbel box embeddings."""

from boxkernels.query import Box

__all__ = ["Box"]
