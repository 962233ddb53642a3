import pytest

from boxkernels.data import generate_films
from boxkernels.experiments import Matrices, Protocol, make_split


@pytest.fixture(scope="session")
def films():
    return generate_films(150, missing_tags=0)


@pytest.fixture(scope="session")
def protocol():
    return Protocol(draws=400, pool=150, alpha=0.93, epsilon=3)


@pytest.fixture(scope="session")
def split(films, protocol):
    return make_split(Matrices.from_tables(films.interactions, films.attributes), protocol, 0)
