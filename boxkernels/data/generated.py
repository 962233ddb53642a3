"""A made-up film catalogue, for trying things out without a download."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from boxkernels.data.dataset import Dataset

# A title is an adjective of one of the film's genres and a noun of another, or of the same one.
_WORDS = {
    "comedy": ("Silly Clumsy Wacky Goofy Awkward Daft", "Prank Mix-Up Picnic Farce Caper Blunder"),
    "romance": (
        "Tender Devoted Smitten Darling Wistful Loving",
        "Kiss Wedding Heart Waltz Date Vow",
    ),
    "action": (
        "Furious Explosive Reckless Armed Rapid Fearless",
        "Chase Strike Raid Siege Duel Run",
    ),
    "horror": (
        "Haunted Cursed Undead Creeping Ghastly Grim",
        "Crypt Scream Ghoul Cellar Curse Tomb",
    ),
    "science fiction": (
        "Galactic Quantum Cosmic Robotic Orbital Alien",
        "Starship Android Planet Nebula Portal Clone",
    ),
    "film noir": (
        "Smoky Crooked Shadowy Rainy Cynical Midnight",
        "Alibi Sleuth Alley Bribe Case Lie",
    ),
}
_MIXED_TITLES_PER_PAIR = 8
_TITLES_PER_GENRE = 30


def generate_films(num_users: int = 800, *, missing_tags: float = 0.2, seed: int = 0) -> Dataset:
    """420 films in six genres, and users who each favour two genres and avoid one.

    `missing_tags` is the share of the true genre tags to leave out. It changes nothing else, so 0
    gives the answers that a model should infer.
    """
    if num_users < 1 or not 0 <= missing_tags <= 1:
        raise ValueError("num_users must be at least 1, and missing_tags from 0 to 1")
    random = np.random.default_rng(seed)
    titles, genres = _films(random)

    tastes = random.permuted(np.tile([3.0, 2.0, 0, 0, 0, -3.0], (num_users, 1)), axis=1)
    appeal = tastes @ genres.T + random.normal(0, 0.7, len(titles))
    favourites = np.argsort(-(appeal + random.gumbel(size=appeal.shape)), axis=1)
    users, places = np.nonzero(np.arange(len(titles)) < random.integers(15, 45, (num_users, 1)))
    user_ids = np.array([f"user{number + 1}" for number in range(num_users)])

    films, tags = np.nonzero(genres & (random.random(genres.shape) >= missing_tags))
    return Dataset(
        pd.DataFrame({"user": user_ids[users], "item": titles[favourites[users, places]]}),
        pd.DataFrame({"attribute": np.array(list(_WORDS))[tags], "item": titles[films]}),
        pd.DataFrame({"item": titles, "title": titles}),
    )


def _films(random: np.random.Generator) -> tuple[NDArray[np.str_], NDArray[np.bool_]]:
    """Titles, and whether each film has each genre."""
    titles: list[str] = []
    genres = []
    for first, (adjectives, _) in enumerate(_WORDS.values()):
        for second, (_, nouns) in enumerate(_WORDS.values()):
            options = [f"The {a} {noun}" for a in adjectives.split() for noun in nouns.split()]
            count = _TITLES_PER_GENRE if first == second else _MIXED_TITLES_PER_PAIR
            titles.extend(random.choice(options, count, replace=False))
            genres.extend([np.isin(np.arange(len(_WORDS)), (first, second))] * count)
    return np.array(titles), np.array(genres)
