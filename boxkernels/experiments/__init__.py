"""The experiments of the two papers, on public data or your own."""

from boxkernels.experiments.box_paper import QUICK, Plan, run_box_paper
from boxkernels.experiments.matrices import Matrices
from boxkernels.experiments.poster import run_poster
from boxkernels.experiments.splits import LASTFM, MOVIELENS_1M, Protocol, make_split

__all__ = [
    "LASTFM",
    "MOVIELENS_1M",
    "QUICK",
    "Matrices",
    "Plan",
    "Protocol",
    "make_split",
    "run_box_paper",
    "run_poster",
]
