import pytest

DETAILS = "|01-Jan-2001||http://example.invalid|"

# Made-up rows in each publisher's format.
FILES = {
    "ml-100k/u.data": b"7\t2\t4\t1\n5\t1\t3\t2\n",
    "ml-100k/u.genre": b"unknown|0\nAction|1\nComedy|2\n\n",
    "ml-100k/u.item": f"1|Café (2001){DETAILS}0|1|1\n2|NA{DETAILS}1|0|0\n".encode("latin-1"),
    "ml-1m/ratings.dat": b"7::2::4::1\n5::1::3::2\n",
    "ml-1m/movies.dat": "1::Café: Two (2001)::Action|Comedy\n2::NA::Drama\n".encode("latin-1"),
    "ml-20m/ratings.csv": b"userId,movieId,rating,timestamp\r\n7,2,4.5,1\r\n5,1,3.0,2\r\n",
    "ml-20m/movies.csv": (
        'movieId,title,genres\r\n1,"Café, The (2001)",Action|Comedy\r\n2,NA,(no genres listed)\r\n'
    ).encode(),
    "genre2movies/genre2movies.csv": b'genre,movie\r\nheist,"A, B"\r\nheist,"A, B"\r\nnoir,NA\r\n',
    "lastfm-2k/user_artists.dat": b"userID\tartistID\tweight\r\n7\t2\t40\r\n5\t1\t30\r\n",
    "lastfm-2k/artists.dat": (
        'id\tname\turl\tpictureURL\n1\t"Odd" Zoë\tu\tp\n2\tnull\tu\t\n'
    ).encode(),
    "lastfm-2k/tags.dat": "tagID\ttagValue\n1\tmétal\n2\t007\n".encode("latin-1"),
    "lastfm-2k/user_taggedartists.dat": (
        b"userID\tartistID\ttagID\tday\tmonth\tyear\n"
        b"7\t1\t1\t1\t1\t2001\n5\t1\t1\t1\t1\t2001\n5\t2\t2\t1\t1\t2001\n5\t9\t2\t1\t1\t2001\n"
    ),
}


@pytest.fixture
def folder(tmp_path):
    """A parent folder with a tiny copy of every data set."""
    for name, content in FILES.items():
        path = tmp_path / "data" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    return tmp_path / "data"
