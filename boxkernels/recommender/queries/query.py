"""A query's text, with the options that say how to take it."""

from dataclasses import dataclass

from boxkernels._ops.options import check_amount
from boxkernels.recommender.settings import TAG_COVERAGE, default_min_probability


@dataclass(frozen=True)
class Query:
    """`recommend` describes these."""

    where: str | None
    tag_coverage: float
    min_probability: float
    explain: bool
    sets_probabilities: bool  # Whether the caller gave `tag_coverage` or `min_probability`.

    @classmethod
    def of(
        cls,
        where: str | None,
        tag_coverage: float | None = None,
        min_probability: float | None = None,
        strict: bool = False,
        explain: bool = False,
    ) -> "Query":
        sets_probabilities = (tag_coverage, min_probability) != (None, None)
        if tag_coverage is None:
            tag_coverage = 1 if strict else TAG_COVERAGE
        if not 0.001 <= check_amount("tag_coverage", tag_coverage) <= 1:
            raise ValueError(f"tag_coverage must be a share from 0.001 to 1, got {tag_coverage}")
        if strict and tag_coverage < 1:
            raise ValueError(
                f"strict takes the tags as complete, but tag_coverage is {tag_coverage}"
            )
        least = (
            default_min_probability(tag_coverage) if min_probability is None else min_probability
        )
        if check_amount("min_probability", least) > 1:
            raise ValueError(f"min_probability must be from 0 to 1, got {least}")
        return cls(where, float(tag_coverage), float(least), explain, sets_probabilities)
