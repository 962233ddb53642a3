import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from boxkernels.recommender import QuerySyntaxError
from boxkernels.recommender.queries.diagram import diagram_of
from boxkernels.recommender.queries.where import MAX_LENGTH, MAX_NESTING, parse

EXPRESSIONS = st.recursive(
    st.sampled_from("abc"),
    lambda inner: (
        st.builds("not {}".format, inner)
        | st.builds("({})".format, inner)
        | st.builds("{} {} {}".format, inner, st.sampled_from(["and", "or"]), inner)
    ),
)


@given(EXPRESSIONS, st.lists(st.sampled_from([0, 1, 0.25, 0.875]), min_size=3, max_size=3))
@settings(deadline=None)
def test_the_probability_is_that_of_the_cases_in_which_python_agrees(text, values):
    where, chances, expected = parse(text), dict(zip("abc", values, strict=True)), 0
    for truths in itertools.product([False, True], repeat=3):
        case = dict(zip("abc", truths, strict=True))
        weight = math.prod(p if case[name] else 1 - p for name, p in chances.items())
        expected += weight * eval(text, {}, case)
    by_name = np.array([[chances[name]] for name in where.names], np.float32)
    assert diagram_of(where).probability(by_name).tolist() == [expected]


NAMES = [f"a{number}" for number in range(600)]


@pytest.mark.parametrize(
    "text",
    [
        " or ".join(NAMES),
        " and ".join(f"not {name}" for name in NAMES),
        f"not ({' or '.join(NAMES)})",
        " or ".join([*NAMES, *NAMES[::100]]),
        f"({' or '.join(NAMES[:300])}) and not ({' or '.join(NAMES[300:])})",
        " or ".join(f"a0 and {name}" for name in NAMES[1:]),
    ],
    ids=lambda text: text[:20],
)
def test_an_ordinary_query_has_a_node_for_each_attribute(text):
    assert len(NAMES) <= len(diagram_of(parse(text)).nodes) <= len(NAMES) + 1


def test_a_tangled_query_is_refused():
    pairs = " or ".join(f"{a} and {b}" for a, b in zip(NAMES[:30], NAMES[30:], strict=False))
    with pytest.raises(ValueError, match="too long to work out"):
        diagram_of(parse(f"({pairs}) and ({' or '.join(NAMES[:30])})"))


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
    ],
)
def test_limits(build, limit):
    assert parse(build(limit)).names
    with pytest.raises(ValueError, match=f"{limit:,}"):
        parse(build(limit + 1))


def test_long_chains_do_not_recurse():
    assert diagram_of(parse("not " * 2_000 + "a")) == diagram_of(parse("a"))
