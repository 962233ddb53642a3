"""Personal recommendations under set constraints, such as `comedy and not romance`."""

from boxkernels._recommending.ids import UnknownIdError
from boxkernels._recommending.storage import ModelFileError
from boxkernels.recommender.model import Recommender
from boxkernels.recommender.where import QuerySyntaxError

__all__ = ["ModelFileError", "QuerySyntaxError", "Recommender", "UnknownIdError"]
