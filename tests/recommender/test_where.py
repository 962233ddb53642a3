import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from boxkernels.recommender import QuerySyntaxError
from boxkernels.recommender.where import MAX_ATTRIBUTES, MAX_LENGTH, MAX_NESTING, parse

EXPRESSIONS = st.recursive(
    st.sampled_from("abc"),
    lambda inner: (
        st.builds("not {}".format, inner)
        | st.builds("({})".format, inner)
        | st.builds("{} {} {}".format, inner, st.sampled_from(["and", "or"]), inner)
    ),
)


@given(EXPRESSIONS)
@settings(deadline=None)
def test_means_what_python_means(text):
    where = parse(text)
    for values in itertools.product([False, True], repeat=3):
        case = dict(zip("abc", values, strict=True))
        assert where.apply([np.array(case[name]) for name in where.names]) == eval(text, {}, case)


def test_operators_in_any_case():
    assert parse("a AND Not(b oR c)") == parse("a and not (b or c)")


@pytest.mark.parametrize(
    ("text", "name"),
    [
        *[(name, name) for name in ("android", "notable", "or-else", "Children's", "80s", "हिंदी")],
        ('"film noir"', "film noir"),
        ("'r&b (old)'", "r&b (old)"),
        ('"not"', "not"),
        (r'"12\" single"', '12" single'),
    ],
)
def test_names(text, name):
    assert parse(text).names == (name,)


@pytest.mark.parametrize(
    ("text", "position", "message"),
    [
        ("", 0, "expected an attribute"),
        ("a and", 5, "expected an attribute"),
        ("a and or b", 6, "expected an attribute: a and >>>or b"),
        ("film noir", 5, "needs quotes"),
        ("a not b", 2, "expected 'and' or 'or'"),
        ("(a or b", 7, "closing parenthesis"),
        ("a) or b", 1, "never opened"),
        ('a or "b', 5, "never closed"),
        ("a & b", 2, "not an operator"),
    ],
)
def test_syntax_errors_point_at_the_place(text, position, message):
    with pytest.raises(QuerySyntaxError, match=f"character {position + 1}: .*{message}") as caught:
        parse(text)
    assert caught.value.position == position


@pytest.mark.parametrize(
    ("build", "limit"),
    [
        (lambda size: "a".ljust(size), MAX_LENGTH),
        (lambda size: "(" * size + "a" + ")" * size, MAX_NESTING),
        (lambda size: " or ".join(f"a{number}" for number in range(size)), MAX_ATTRIBUTES),
    ],
)
def test_limits(build, limit):
    assert parse(build(limit)).names
    with pytest.raises(ValueError, match=f"{limit:,}"):
        parse(build(limit + 1))


def test_long_chains_do_not_recurse():
    assert len(parse("not " * 2_000 + "a").expression) == 2_001
