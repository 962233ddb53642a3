"""Personal recommendations under set constraints, such as `comedy and not romance`."""

from boxkernels.recommender.base.ids import UnknownIdError
from boxkernels.recommender.base.storage import ModelFileError
from boxkernels.recommender.model import Recommender
from boxkernels.recommender.where import QuerySyntaxError

__all__ = ["ModelFileError", "QuerySyntaxError", "Recommender", "UnknownIdError"]
