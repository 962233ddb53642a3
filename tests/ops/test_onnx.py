"""Models exported to ONNX, run by ONNX Runtime."""

import pytest
import torch
from calls import CALLS, Model, tables
from support import HARD, QUERIES, SOFT, apply, assert_log_close, intervals, random_boxes

import boxkernels as bk

onnxruntime = pytest.importorskip("onnxruntime")
pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")


def assert_agrees(function, exported_on, inputs, path, **options):
    torch.onnx.export(Model(function).eval(), tuple(exported_on), path, verbose=False, **options)
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    (actual,) = session.run(None, {"a": inputs[0].numpy(), "b": inputs[1].numpy()})
    assert_log_close(actual, function(*inputs))


@pytest.mark.parametrize("name", CALLS)
def test_every_operation(name, tmp_path):
    exported_on, inputs = (tables(dtype=torch.float32) for _ in range(2))
    assert_agrees(CALLS[name], exported_on, inputs, tmp_path / "model.onnx")


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::UserWarning")
@pytest.mark.parametrize("dynamo", [True, False])
def test_a_prepared_catalogue_with_excluded_items(dynamo, tmp_path):
    catalogue = bk.Catalogue(random_boxes(9, dims=3), **SOFT)

    def search(a, b):
        return bk.topk(a, catalogue, 2, exclude=b).log_scores

    exported_on, inputs = ([random_boxes(4, dims=3), torch.randint(-1, 9, (4, 5))] for _ in "ab")
    path = tmp_path / "model.onnx"
    assert_agrees(search, exported_on, inputs, path, dynamo=dynamo, input_names=["a", "b"])


@pytest.mark.parametrize("temperatures", [{}, SOFT, HARD], ids=["default", "soft", "hard"])
@pytest.mark.parametrize("kind", ["box", "negation"])
def test_boxes_far_apart_and_deep_inside_in_batches_of_any_size(kind, temperatures, tmp_path):
    def function(a, b):
        return apply(bk.log_score, QUERIES[kind], [a[:, None], b], **temperatures)

    sides = [(0, 1), (0.25, 0.75), (-1, 2), (-4, 5), (4, 5), (9, 10), (30, 31), (900, 901), (1, 0)]
    boxes = torch.stack(intervals(*sides, dims=2))
    shapes = {name: {0: torch.export.Dim.DYNAMIC} for name in "ab"}
    exported_on = [random_boxes(rows, dims=2) for rows in (3, 4)]
    assert_agrees(
        function, exported_on, [boxes] * 2, tmp_path / "model.onnx", dynamic_shapes=shapes
    )


def test_a_model_of_embeddings(tmp_path):
    class Scorer(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.users = bk.nn.BoxEmbedding(9, 8, parameterization="lower_side")
            self.items = bk.nn.SparseBoxEmbedding(9, 8)

        def forward(self, a, b):
            return bk.log_score(self.users(a), self.items(b))

    exported_on, inputs = ([torch.randint(9, (5,)) for _ in "ab"] for _ in range(2))
    assert_agrees(Scorer(), exported_on, inputs, tmp_path / "model.onnx")
