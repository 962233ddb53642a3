"""Whatever the text or the file, the answer is a result or the documented error.

BOXKERNELS_FUZZ=100000 runs that many fresh examples of each, rather than the same few hundred.
"""

import contextlib
import json
import os
import struct

import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st

from boxkernels.recommender import ModelFileError, QuerySyntaxError, Recommender, UnknownIdError
from boxkernels.recommender.base import storage
from boxkernels.structured import Expansion, StructuredCF, Subprofiles

EXAMPLES = int(os.environ.get("BOXKERNELS_FUZZ", "0"))
FUZZ = settings(
    max_examples=EXAMPLES or 150, derandomize=not EXAMPLES, deadline=None, database=None
)

WORDS = st.sampled_from(
    [*"()\"'\\ -,&|!~\n\0", " and ", " OR ", "not ", "comedy", "horror", '"science fiction"']
)
JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(max_size=3)
    | st.just(10**400),
    lambda values: (
        st.lists(values, max_size=2) | st.dictionaries(st.text(max_size=2), values, max_size=2)
    ),
    max_leaves=3,
)


@FUZZ
@given(st.lists(WORDS | st.text(max_size=2), max_size=14).map("".join))
def test_queries(model, text):
    with contextlib.suppress(UnknownIdError):
        try:
            result = model.recommend("user1", text, k=3, explain=True)
        except QuerySyntaxError as error:
            position = error.position
        else:
            position = 0
            assert result["score"].between(0, 1).all()
        assert 0 <= position <= len(text)


@pytest.fixture(scope="module", params=["calibrated", "geometric", "expansion", "subprofiles"])
def saved(request, films, tmp_path_factory):
    tables, path = (
        (films.interactions[:25], films.attributes.merge(films.interactions[:25])),
        tmp_path_factory.mktemp("fuzz") / "m",
    )
    builder = {"expansion": Expansion(2), "subprofiles": Subprofiles(clusters=2)}.get(request.param)
    model = (
        StructuredCF(builder, neighbours=3)
        if builder
        else Recommender(method=request.param, dim=2, epochs=1)
    )
    model.fit(*tables).save(path)
    # Without its checksum, as in format 1, damage gets as far as the checks of each part.
    contents = storage.read(path)
    header = {"format": 1, "model": contents.model, "settings": contents.settings}
    safetensors.numpy.save_file(contents.arrays, path, {"boxkernels": json.dumps(header)})
    return type(model), path, path.read_bytes()


def assert_refused_or_usable(kind, path, data):
    path.write_bytes(data)
    with contextlib.suppress(ModelFileError):
        model = kind.load(path)
        assert len(model.recommend(model.users, k=1, exclude_seen=False, explain=True)) == len(
            model.users
        )
        assert len(model.recommend_for_new_user(model.items[:1], k=1)) == 1


@FUZZ
@given(st.data())
def test_changed_bytes(saved, data):
    kind, path, whole = saved
    changed = bytearray(whole)
    for place, value in data.draw(
        st.lists(
            st.tuples(st.integers(0, len(whole) - 1), st.integers(0, 255)), min_size=1, max_size=3
        )
    ):
        changed[place] = value
    assert_refused_or_usable(kind, path, changed)


@FUZZ
@given(st.data())
def test_changed_header(saved, data):
    kind, path, whole = saved
    end = 8 + struct.unpack("<Q", whole[:8])[0]
    header = json.loads(whole[8:end])
    ours = json.loads(header["__metadata__"]["boxkernels"])
    holder = data.draw(st.sampled_from([ours, ours, header]))
    key = data.draw(st.sampled_from(sorted(set(holder) - {"__metadata__"})))
    while isinstance(holder[key], dict) and data.draw(st.integers(0, 5)):
        holder, key = holder[key], data.draw(st.sampled_from(sorted(holder[key])))
    holder[key] = data.draw(JSON | st.sampled_from(["BF16", "F8_E4M3", "BOOL", "U32", "F64"]))
    header["__metadata__"]["boxkernels"] = json.dumps(ours)
    text = json.dumps(header).encode()
    assert_refused_or_usable(kind, path, struct.pack("<Q", len(text)) + text + whole[end:])
