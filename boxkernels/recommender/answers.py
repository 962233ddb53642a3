"""Rank items under a query, by either method."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from boxkernels._ops.expansion import MAX_TERMS
from boxkernels._ops.options import check_amount
from boxkernels.query import Box
from boxkernels.recommender.base.exclusions import Exclusions
from boxkernels.recommender.base.item_sets import ItemSets
from boxkernels.recommender.base.model import Fitted
from boxkernels.recommender.base.ranking import Ranking
from boxkernels.recommender.boxes.joint import JointBoxes
from boxkernels.recommender.learned import Learned
from boxkernels.recommender.queries.constraint import Constraint, Untagged
from boxkernels.recommender.settings import TAG_COVERAGE, Method, default_min_probability

# No geometric query over this many attributes can expand to too many terms.
MAX_GEOMETRIC_ATTRIBUTES = MAX_TERMS.bit_length() - 1

Audience = tuple[Tensor, ItemSets] | None  # Some users' boxes and likes, or nobody in particular.
Answer = tuple[Ranking, dict[str, NDArray[Any]]]  # With the columns to show beside it.


@dataclass(frozen=True)
class Query:
    """`Recommender.recommend` describes these."""

    method: Method
    where: str | None
    tag_coverage: float
    min_probability: float
    explain: bool

    @classmethod
    def of(
        cls,
        method: Method,
        where: str | None,
        tag_coverage: float | None,
        min_probability: float | None,
        strict: bool,
        explain: bool,
    ) -> "Query":
        if method == "geometric" and (tag_coverage, min_probability) != (None, None):
            raise ValueError('method "geometric" has no tag_coverage or min_probability')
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
        return cls(method, where, float(tag_coverage), float(least), explain)


def answer(
    fitted: Fitted[Learned], audience: Audience, query: Query, k: int, exclusions: Exclusions
) -> Answer:
    if query.where is None:
        return _by_liking(fitted, audience, k, exclusions), {}
    constraint = Constraint.bind(query.where, fitted.learned.attributes)
    by_method = {"calibrated": _calibrated, "geometric": _geometric}[query.method]
    return by_method(fitted, audience, query, constraint, k, exclusions)


def _by_liking(
    fitted: Fitted[Learned],
    audience: Audience,
    k: int,
    exclusions: Exclusions,
    probabilities: NDArray[np.float32] | None = None,
) -> Ranking:
    if audience is not None:
        return fitted.learned.boxes.best(*audience, k, exclusions, probabilities)
    scores = fitted.users.popularity * (1 if probabilities is None else probabilities)
    return Ranking.from_scores([scores], 1, k, exclusions)


def _calibrated(
    fitted: Fitted[Learned],
    audience: Audience,
    query: Query,
    constraint: Constraint,
    k: int,
    exclusions: Exclusions,
) -> Answer:
    untagged: Untagged = 0.0
    if query.tag_coverage < 1:
        infer = fitted.learned.tag_model().untagged
        untagged = functools.partial(infer, coverage=query.tag_coverage)
    probabilities = constraint.probabilities(untagged)
    unlikely = (probabilities < query.min_probability) | (probabilities == 0)
    ranking = _by_liking(fitted, audience, k, exclusions.adding(unlikely), probabilities)
    evidence = constraint.explain(ranking.items, untagged) if query.explain else {}
    return ranking, {"probability": probabilities[ranking.items].astype(np.float64), **evidence}


def _geometric(
    fitted: Fitted[Learned],
    audience: Audience,
    query: Query,
    constraint: Constraint,
    k: int,
    exclusions: Exclusions,
) -> Answer:
    boxes, is_strict = fitted.learned.boxes, query.tag_coverage == 1
    assert isinstance(boxes, JointBoxes)
    if len(constraint.attributes) > MAX_GEOMETRIC_ATTRIBUTES and not is_strict:
        raise ValueError(
            f"the query has {len(constraint.attributes)} attributes; the limit of method "
            f'"geometric" is {MAX_GEOMETRIC_ATTRIBUTES}'
        )
    # At even odds, only an item that no way of filling in its tags would help comes to 0.
    exclusions = exclusions.adding(constraint.probabilities(0.0 if is_strict else 0.5) == 0)
    if is_strict or constraint.always_holds:
        ranking = _by_liking(fitted, audience, k, exclusions)
    else:
        leaves = [Box(boxes.attributes[at]) for at in constraint.attributes.tolist()]
        wanted = constraint.where.apply(leaves)
        region = wanted if audience is None else Box(audience[0]) & wanted
        ranking = boxes.best_inside(region, k, exclusions)
    untagged: Untagged = 0.0 if is_strict else boxes.membership
    return ranking, constraint.explain(ranking.items, untagged) if query.explain else {}
