"""`boxkernels predict`."""

from argparse import Namespace

from boxkernels.cli import models
from boxkernels.cli.ids import in_terms_of
from boxkernels.cli.options import given
from boxkernels.cli.output import print_frame
from boxkernels.cli.tables import read_pairs


def run(options: Namespace) -> None:
    model = models.load(options.model, options)
    pairs = in_terms_of(model, read_pairs(options.pairs, options))
    arguments = given(options, ("where", "tag_coverage", "strict", "on_unknown"))
    print_frame(pairs.assign(score=model.predict(pairs, **arguments)), options.format)
