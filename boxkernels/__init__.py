"""Fused kernels for Gumbel box embeddings."""

from boxkernels import nn, reference
from boxkernels._native import build_info
from boxkernels.catalogue import Catalogue
from boxkernels.geometry import intersect, log_volume
from boxkernels.loss import nce_loss, softmax_loss
from boxkernels.query import Box
from boxkernels.retrieval import rank, topk
from boxkernels.score import log_score, score
from boxkernels.trainer import Trainer

__all__ = [
    "Box",
    "Catalogue",
    "Trainer",
    "build_info",
    "intersect",
    "log_score",
    "log_volume",
    "nce_loss",
    "nn",
    "rank",
    "reference",
    "score",
    "softmax_loss",
    "topk",
]
