import pytest

from boxkernels.data import generate_films
from boxkernels.recommender import Recommender
from boxkernels.structured import StructuredCF


@pytest.fixture(scope="session")
def films():
    return generate_films(200)


@pytest.fixture(scope="session")
def model(films):
    """The defaults, on a few thousand rows."""
    return Recommender().fit(films.interactions, films.attributes, progress=False)


@pytest.fixture(scope="session")
def geometric(films):
    return Recommender(method="geometric").fit(films.interactions, films.attributes, progress=False)


@pytest.fixture(scope="session", params=["model", "geometric"])
def either(request):
    """A model of each method."""
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def structured(films):
    return StructuredCF().fit(films.interactions, films.attributes)


@pytest.fixture(scope="session", params=["model", "geometric", "structured"])
def any_model(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def tagged(films):
    return films.attributes.groupby("attribute")["item"].agg(set).to_dict()


@pytest.fixture
def quick_fit():
    def fit(*tables, seed=0, **options):
        return Recommender(dim=4, epochs=2, seed=seed).fit(*tables, progress=False, **options)

    return fit
