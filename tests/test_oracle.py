"""The oracle agrees with the stored cases, which were worked out apart from it."""

import oracle
import pytest
from support import CASES, assert_gradients_close, case_gradients, case_inputs


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_oracle_reproduces_stored_case(case):
    formula, boxes, temperatures = case_inputs(case)
    plain = oracle.evaluate(formula, boxes, **temperatures)
    shifted = oracle.evaluate(formula, boxes, **temperatures, gumbel_shift=True)
    assert plain.log_score == pytest.approx(case["log_score"], rel=1e-7, abs=0)
    assert shifted.log_score == pytest.approx(case["log_score_with_shift"], rel=1e-7, abs=0)
    assert_gradients_close(plain.box_gradients, case_gradients(case), 1e-7)
