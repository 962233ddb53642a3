import dataclasses
import functools
import hashlib
import http.server
import shutil
import threading

import pytest

from boxkernels import data
from boxkernels.data import genre2movies, lastfm, movielens


@pytest.fixture
def publish(folder, monkeypatch):
    """Point a module's source at a file served from `folder` on the loopback interface."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:

        def redirect(module, source, file):
            served = dataclasses.replace(
                getattr(module, source),
                url=f"http://127.0.0.1:{server.server_port}/{file}",
                checksum=hashlib.sha256((folder / file).read_bytes()).hexdigest(),
            )
            monkeypatch.setattr(module, source, served)

        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield redirect
        server.shutdown()


@pytest.fixture
def archive(folder, publish):
    shutil.make_archive(folder / "ml-1m", "zip", folder, "ml-1m")
    publish(movielens, "MOVIELENS_1M", "ml-1m.zip")
    return folder / "ml-1m.zip"


def test_downloads_once(archive, folder, tmp_path):
    downloaded = data.load_movielens_1m(cache=tmp_path / "cache")
    assert downloaded.interactions.equals(data.load_movielens_1m(folder).interactions)
    archive.unlink()
    assert data.load_movielens_1m(cache=tmp_path / "cache").items.equals(downloaded.items)


def test_archive_without_a_folder_inside(folder, publish, tmp_path):
    shutil.make_archive(folder / "music", "zip", folder / "lastfm-2k")
    publish(lastfm, "LASTFM", "music.zip")
    assert len(data.load_lastfm(cache=tmp_path / "cache").interactions) == 2


def test_plain_file(publish, tmp_path):
    publish(genre2movies, "GENRE2MOVIES", "genre2movies/genre2movies.csv")
    assert len(data.load_genre2movies(cache=tmp_path / "cache").attributes) == 2


def test_damaged_download_is_refused_and_not_kept(archive, tmp_path):
    whole = archive.read_bytes()
    archive.write_bytes(whole[:-10])
    with pytest.raises(ValueError, match="does not match the known hash"):
        data.load_movielens_1m(cache=tmp_path / "cache")
    archive.write_bytes(whole)
    assert len(data.load_movielens_1m(cache=tmp_path / "cache").interactions) == 2


def test_failed_download_names_the_address(archive, tmp_path):
    archive.unlink()
    with pytest.raises(OSError, match=r"404.*ml-1m\.zip"):
        data.load_movielens_1m(cache=tmp_path / "cache")
