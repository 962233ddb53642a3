"""Every model in the box paper's experiment, with the settings that are searched for it."""

from functools import partial
from typing import Literal, NamedTuple

from boxkernels.experiments.baselines import train_ease, train_network, train_popularity
from boxkernels.experiments.box_models import train_as_the_paper, train_recommender
from boxkernels.experiments.networks import LightGCN, MatrixFactorisation, NeuMF
from boxkernels.experiments.scorers import Options, Training


class Range(NamedTuple):
    """Searched on a logarithmic scale."""

    low: float
    high: float


SpaceName = Literal["ours", "paper"]
Space = dict[str, Range | list[int] | list[float]]


class Model(NamedTuple):
    title: str
    train: Training
    # For each space: the settings to try first, and what to vary.
    searches: dict[SpaceName, tuple[Options, Space]]
    most_epochs: int = 1


def _in_both(start: Options, space: Space) -> dict[SpaceName, tuple[Options, Space]]:
    return {"ours": (start, space), "paper": (start, space)}


# The paper's Table 5, and the values that it found best.
_TABLE_5: Space = {
    "learning_rate": [1e-1, 1e-2, 1e-3, 1e-4, 1e-5],
    "batch_size": [64, 128, 256, 512, 1024],
    "negatives": [1, 5, 10, 20],
    "attribute_share": [0.1, 0.3, 0.5, 0.7, 0.9],
}
_TABLE_5_BOXES: Space = _TABLE_5 | {
    "intersection_temp": [10.0, 2.0, 1.0, 1e-1, 1e-2, 1e-3, 1e-5],
    "volume_beta": [10.0, 5.0, 1.0, 0.1, 0.01, 0.001],
}
_BEST_VECTORS = {"learning_rate": 1e-3, "batch_size": 128, "negatives": 5, "attribute_share": 0.5}
_BEST_BOXES = _BEST_VECTORS | {
    "negatives": 20, "attribute_share": 0.7, "intersection_temp": 2.0, "volume_beta": 0.01,
}  # fmt: skip

# At Table 5's best rate, boxes rank by popularity for longer than early stopping waits.
_QUICKER_BOXES: Space = _TABLE_5 | {"learning_rate": [1e-1, 1e-2], "batch_size": [512, 1024]}

# Table 5 has no regularisation, without which vectors overfit. Large batches keep the search short.
_VECTORS = {
    "learning_rate": 0.01, "weight_decay": 0.5, "batch_size": 16_384, "negatives": 8,
    "negative_weight": 3.0, "attribute_share": 0.7,
}  # fmt: skip
_VECTOR_SPACE: Space = {
    "learning_rate": Range(0.004, 0.1),
    "weight_decay": Range(0.03, 3.0),
    "negative_weight": Range(1.0, 10.0),
    "attribute_share": Range(0.3, 0.95),
}
_VECTOR_SEARCHES: dict[SpaceName, tuple[Options, Space]] = {
    "ours": (_VECTORS, _VECTOR_SPACE),
    "paper": (_BEST_VECTORS, _TABLE_5),
}
_GRAPH = _VECTORS | {"learning_rate": 0.03, "weight_decay": 0.01, "layers": 2}
_GRAPH_SPACE: Space = _VECTOR_SPACE | {
    "learning_rate": Range(0.005, 0.2),
    "weight_decay": Range(0.001, 0.3),
    "layers": [1, 2, 3],
}

MODELS = {
    "boxes": Model("Boxes, defaults", train_recommender, _in_both({}, {})),
    "boxes-tuned": Model(
        "Boxes, tuned",
        train_recommender,
        _in_both(
            {"learning_rate": 0.08, "attribute_weight": 1.6, "negatives": 8, "dim": 128},
            {
                "learning_rate": Range(0.03, 0.25),
                "attribute_weight": Range(0.5, 8.0),
                "negatives": [4, 8, 16],
                "dim": [64, 128],
            },
        ),
    ),
    "boxes-paper": Model(
        "Boxes, paper's recipe",
        train_as_the_paper,
        {
            "ours": (_BEST_BOXES | {"learning_rate": 0.1, "batch_size": 1024}, _QUICKER_BOXES),
            "paper": (_BEST_BOXES, _TABLE_5_BOXES),
        },
        most_epochs=100,
    ),
    "mf": Model("MF", partial(train_network, MatrixFactorisation), _VECTOR_SEARCHES, 60),
    "neumf": Model("NeuMF", partial(train_network, NeuMF), _VECTOR_SEARCHES, 60),
    "lightgcn": Model(
        "LightGCN",
        partial(train_network, LightGCN),
        _VECTOR_SEARCHES | {"ours": (_GRAPH, _GRAPH_SPACE)},
        60,
    ),
    "ease": Model(
        "EASE",
        train_ease,
        _in_both(
            {
                "user_ridge": 300.0,
                "user_tag_weight": 0.3,
                "attribute_ridge": 1000.0,
                "attribute_tag_weight": 1.0,
            },
            {
                "user_ridge": Range(30.0, 10_000.0),
                "user_tag_weight": Range(0.01, 10.0),
                "attribute_ridge": Range(30.0, 30_000.0),
                "attribute_tag_weight": Range(0.1, 100.0),
            },
        ),
    ),
    "popularity": Model("Popularity", train_popularity, _in_both({}, {})),
}
