"""Last.fm listens and tags (HetRec 2011; Cantador, Brusilovsky and Kuflik).

The data comes from https://www.last.fm and is for non-commercial use.
"""

import csv
import functools

from boxkernels.data._files import Folder, Source, locate, read_table
from boxkernels.data.dataset import Dataset, distinct_attributes

LASTFM = Source(
    "lastfm-2k",
    ("user_artists.dat", "user_taggedartists.dat", "tags.dat", "artists.dat"),
    "https://files.grouplens.org/datasets/hetrec2011/hetrec2011-lastfm-2k.zip",
    "sha256:6738f48195667ff03caaab4d32ca9a3133d8cc026b7c3cdaf6ce1010e913c59c",
)

# Quotation marks are part of artists' names.
_read = functools.partial(read_table, sep="\t", skiprows=1, quoting=csv.QUOTE_NONE)


def load_lastfm(folder: Folder = None, *, cache: Folder = None) -> Dataset:
    """92,834 user-artist pairs. An artist's attributes are the tags that any user gave them."""
    found = locate(LASTFM, folder, cache)
    listens = _read(
        found / "user_artists.dat", {0: ("user", int), 1: ("item", int), 2: ("plays", int)}
    )
    artists = _read(found / "artists.dat", {0: ("item", int), 1: ("name", str)})
    tags = _read(found / "tags.dat", {0: ("tag", int), 1: ("attribute", str)}, encoding="latin-1")
    tagged = _read(found / "user_taggedartists.dat", {1: ("item", int), 2: ("tag", int)})
    # Some tagged artists appear in no other file.
    listed = tagged[tagged["item"].isin(artists["item"])]
    return Dataset(listens, distinct_attributes(listed.merge(tags, on="tag")), artists)
