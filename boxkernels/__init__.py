"""Fused kernels for Gumbel box embeddings."""

from boxkernels import nn, reference
from boxkernels._native import build_info
from boxkernels.geometry import intersect, log_volume
from boxkernels.query import Box
from boxkernels.score import log_score, score

__all__ = ["Box", "build_info", "intersect", "log_score", "log_volume", "nn", "reference", "score"]
