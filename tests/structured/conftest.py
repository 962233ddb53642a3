import numpy as np
import pytest

from boxkernels.data import generate_films
from boxkernels.structured import StructuredCF


@pytest.fixture(scope="session")
def films():
    return generate_films(60)


@pytest.fixture(scope="session")
def ratings(films):
    table = films.interactions
    return table.assign(rating=np.random.default_rng(0).integers(1, 6, len(table)))


@pytest.fixture(scope="session")
def model(ratings):
    return StructuredCF().fit(ratings)
