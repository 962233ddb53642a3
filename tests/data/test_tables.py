import gzip
import zipfile

import pandas as pd
import pytest

from boxkernels.data import _text, read_columns

CLEAN = 'user,item,rating\n007,"Café, The",4\nNA,null,3\n12345678901,1.0,5\n'
ROWS = [["007", "Café, The"], ["NA", "null"], ["12345678901", "1.0"]]


@pytest.fixture
def read(tmp_path):
    def write_and_read(content, columns=("user", "item"), **options):
        path = tmp_path / "likes.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_columns(path, columns, **options).to_numpy().tolist()

    return write_and_read


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.rstrip(),
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\n\n,,\n"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("user,item", ' USER , "Item"'),
        CLEAN.replace("NA,", "user,item,rating\n NA , "),
        CLEAN.replace("NA,", "\ufeffuser,item,rating\nNA,"),
        CLEAN.replace("NA,", '\ufeff"User","Item","Rating"\nNA,'),
        CLEAN.replace(",4", ',"a note\non two lines"'),
        'Likes by user, "spring\n\n' + CLEAN,
        "sep=;\nuser;item;rating\n007;Café, The;4,5\nNA;null;3\n12345678901;1.0;5\n",
        "\titem\tuser\n0\tCafé, The\t007\n1\tnull\tNA\n2\t1.0\t12345678901\n",
    ],
)
def test_ways_of_saving_give_the_same_rows(read, content):
    assert read(content) == ROWS


def test_other_names_and_encodings(read):
    content = CLEAN.replace("user,", "User ID,").encode("cp1252")
    assert read(content, ["user_id", "item"], encoding="cp1252") == ROWS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("a,b\n1,2\n", "no header has the columns 'user', 'item'.*'a', 'b'"),
        ("user,item,Item\n1,2,3\n", "2 columns are named 'item'"),
        ("Title\nuser,item\n\na,b\nc,\nd\n", "no item on line 5, 6"),
        ("user,item,rating\na,b,1\n,,2\n", "no user on line 3"),
        ("user,item\na,b\nc,Good, Bad\n", "line 3 has more cells"),
        ("user,item\nc,Good, Bad, Ugly\na,b\n", "more cells|more than 2 cells"),
        ('user,item\na,"b\nc,d\n', "quote is never closed"),
        ('user,item\na,"b\nc,d\ne,"f"\n', "id on line 2 seems to take in the rows below"),
        ("user,item,\na,b,\nc,Good, Bad\n", "line 3 has more cells"),
        (CLEAN.encode("cp1252"), "not utf-8 text"),
        (CLEAN.encode("utf-16"), "not utf-8 text"),
    ],
)
def test_refusals_name_the_file_and_the_cause(read, content, message):
    with pytest.raises(ValueError, match=f"likes.csv.*({message})"):
        read(content)


def test_lines_are_counted_across_chunks(read, monkeypatch):
    monkeypatch.setattr(_text, "_CHUNK_ROWS", 2)
    assert read(CLEAN) == ROWS
    with pytest.raises(ValueError, match="line 6 has more cells"):
        read(CLEAN + "a,b,1\nc,d,e,1\n")


def test_parquet_keeps_types_and_reports_gaps(tmp_path):
    path = tmp_path / "likes.parquet"
    frame = pd.DataFrame({"Item": ["007", "NA"], "User": [2**62 + 1, 7]})
    for saved in (frame, frame.set_index("Item"), frame.set_axis([5, 9])):
        saved.to_parquet(path)
        found = read_columns(path, ["user", "item"])
        assert found.to_dict("list") == {"user": [2**62 + 1, 7], "item": ["007", "NA"]}
    frame.assign(User=[1, None]).to_parquet(path)
    with pytest.raises(ValueError, match="no user on row 2"):
        read_columns(path, ["user", "item"])
    path.write_text(CLEAN)
    with pytest.raises(ValueError, match=r"likes\.parquet.*[Pp]arquet"):
        read_columns(path, ["user", "item"])


def test_parquet_with_consecutive_ids_as_its_index(tmp_path):
    path = tmp_path / "likes.parquet"
    pd.DataFrame({"item": ["a", "b"]}, pd.RangeIndex(5, 7, name="User")).to_parquet(path)
    found = read_columns(path, ["user", "item"])
    assert found.to_dict("list") == {"user": [5, 6], "item": ["a", "b"]}


@pytest.mark.parametrize("id_", ["9.78031E+12", "9,78031E+12", "1E+11", "1.23457e+11"])
def test_ids_that_a_spreadsheet_rounded_are_refused_unless_meant(read, id_):
    content = f"user;item\na;1E5\nb;{id_}\n"
    with pytest.raises(ValueError, match=r"on line 3 .*--allow-rounded-ids"):
        read(content)
    assert read(content, allow_rounded_ids=True) == [["a", "1E5"], ["b", id_]]


def test_compressed_files(tmp_path):
    gzipped, zipped = tmp_path / "likes.csv.GZ", tmp_path / "likes.zip"
    gzipped.write_bytes(gzip.compress(f"Title\n{CLEAN}".encode()))
    with zipfile.ZipFile(zipped, "w") as archive:
        archive.writestr("data/likes.csv", CLEAN)
        archive.writestr("__MACOSX/data/._likes.csv", "")
    for path in (gzipped, zipped):
        assert read_columns(path, ["user", "item"]).to_numpy().tolist() == ROWS
    with zipfile.ZipFile(zipped, "a") as archive:
        archive.writestr("more.csv", CLEAN)
    with pytest.raises(ValueError, match=r"one table, not 'data/likes\.csv', 'more\.csv'"):
        read_columns(zipped, ["user", "item"])
    for path in (gzipped, zipped):
        path.write_bytes(path.read_bytes()[:-30])
        with pytest.raises(ValueError, match=path.name):
            read_columns(path, ["user", "item"])


@pytest.mark.parametrize("partition", ["day", "item"])
def test_a_folder_of_parquet_files(tmp_path, partition):
    with pytest.raises(ValueError, match="no Parquet files"):
        read_columns(tmp_path, ["user", "item"])
    frame = pd.DataFrame({"user": [1, 2], "item": ["007", "8"], "day": [1, 2]})
    frame.to_parquet(tmp_path, partition_cols=[partition])
    (tmp_path / "_SUCCESS").touch()
    assert read_columns(tmp_path, ["user", "item"]).to_numpy().tolist() == [[1, "007"], [2, "8"]]


@pytest.mark.parametrize("users", [[1, 2, 3], [5, 1, 5], ["a", "b", "c"]])
@pytest.mark.parametrize("index", [["user"], ["user", "item"]])
@pytest.mark.parametrize("drop", [False, True])
def test_parquet_with_ids_in_its_index(tmp_path, users, index, drop):
    frame = pd.DataFrame({"user": users, "item": [7, 8, 9]})
    frame.set_index(index, drop=drop).to_parquet(tmp_path / "likes.pq")
    assert read_columns(tmp_path / "likes.pq", ["user", "item"]).equals(frame)


def test_a_header_alone_is_an_empty_table(read):
    assert read("user,item\n") == []


def test_a_quoted_name_may_have_a_line_break(read):
    assert read('user,item\na,"Two\nlines"\n') == [["a", "Two\nlines"]]
