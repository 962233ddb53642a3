"""What steers a fit, and the defaults that depend on the size of the data."""

from dataclasses import dataclass

from boxkernels._ops.options import check_amount, check_count

MIN_EPOCHS, MAX_EPOCHS = 10, 40
EPOCHS_AT_A_MILLION = 12  # Interactions. A hundredth of the data gets ten times the epochs.
MAX_NEGATIVES = 2**16
MIN_BATCH, MAX_BATCH = 64, 1_024


@dataclass
class Settings:
    """`Recommender` describes these."""

    dim: int
    epochs: int | None
    batch_size: int | None
    negatives: int
    learning_rate: float
    attribute_weight: float
    seed: int

    def __post_init__(self) -> None:
        self.dim = check_count("dim", self.dim, 1)
        if self.epochs is not None:
            self.epochs = check_count("epochs", self.epochs, 1)
        if self.batch_size is not None:
            self.batch_size = check_count("batch_size", self.batch_size, 1)
        self.negatives = check_count("negatives", self.negatives, 1)
        if self.negatives > MAX_NEGATIVES:
            raise ValueError(f"negatives must be at most {MAX_NEGATIVES:,}, got {self.negatives}")
        self.learning_rate = check_amount("learning_rate", self.learning_rate)
        if not self.learning_rate:
            raise ValueError("learning_rate must be above 0")
        self.attribute_weight = check_amount("attribute_weight", self.attribute_weight)
        self.seed = check_count("seed", self.seed, 0)
        if self.seed >= 2**64:
            raise ValueError(f"seed must be below 2**64, got {self.seed}")

    def batch_size_for(self, pairs: int) -> int:
        return self.batch_size or min(max(pairs // 100, MIN_BATCH), MAX_BATCH)

    def epochs_for(self, pairs: int) -> int:
        return self.epochs or min(
            max(round(EPOCHS_AT_A_MILLION * (1e6 / pairs) ** 0.5), MIN_EPOCHS), MAX_EPOCHS
        )
