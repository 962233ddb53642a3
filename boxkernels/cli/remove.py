"""`boxkernels remove`."""

from argparse import Namespace

from boxkernels.cli import models
from boxkernels.cli.ids import in_terms_of, typed_as
from boxkernels.cli.tables import read_pairs, read_tags, refuse_overwriting
from boxkernels.recommender.base.files import destination


def run(options: Namespace) -> None:
    likes, tags = options.likes, options.tags
    if not (options.user or options.item or options.attribute or likes or tags):
        raise ValueError("say what to remove: --user, --item, --likes, --attribute or --tags")
    output = options.output or options.model
    refuse_overwriting([destination(output)], [likes, tags])
    model = models.load(options.model, options)
    names = typed_as(model.attributes, options.attribute or [])
    model.remove(
        users=typed_as(model.users, options.user or []),
        items=typed_as(model.items, options.item or []),
        interactions=likes and in_terms_of(model, read_pairs(likes, options)),
        attributes=in_terms_of(model, read_tags(tags, options)) if tags else names,
        on_unknown=options.on_unknown,
    )
    models.save(model, output, options)
