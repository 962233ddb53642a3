"""Structured collaborative filtering (Bellogín, Wang and Castells, 2011): a user's profile is an
extended Boolean query over item similarities."""

from boxkernels.recommender.base.ids import UnknownIdError
from boxkernels.recommender.base.storage import ModelFileError
from boxkernels.structured.builders import Expansion, Flat, ItemBased, Subprofiles
from boxkernels.structured.clauses import And, Clause, Item, Not, Or
from boxkernels.structured.connectives import p_and, p_not, p_or
from boxkernels.structured.model import StructuredCF

__all__ = [
    "And",
    "Clause",
    "Expansion",
    "Flat",
    "Item",
    "ItemBased",
    "ModelFileError",
    "Not",
    "Or",
    "StructuredCF",
    "Subprofiles",
    "UnknownIdError",
    "p_and",
    "p_not",
    "p_or",
]
