"""`boxkernels demo`."""

import sys
from argparse import Namespace

from boxkernels.cli.output import describe, print_frame
from boxkernels.data import generate_films
from boxkernels.recommender import Recommender
from boxkernels.recommender.base.files import destination

_DEMO_USER = "user11"  # Favours comedy and science fiction.
_MISSING_TAGS = 0.2
_DEMO_QUERIES = ("comedy and not romance", '"science fiction" and (horror or action)')


def run(options: Namespace) -> None:
    if options.output:
        destination(options.output)
    films = generate_films(missing_tags=_MISSING_TAGS)
    print("This catalogue is generated: its films and users are made up.")
    print(
        f"A title hints at the film's genres. {_MISSING_TAGS:.0%} of the genre tags are left out.",
        flush=True,
    )
    model = Recommender().fit(films.interactions, films.attributes, progress=sys.stderr.isatty())
    print(f"Fitted {describe(model)}: {', '.join(model.attributes)}.")

    liked = films.interactions.loc[films.interactions["user"] == _DEMO_USER, "item"]
    print(f"\n{_DEMO_USER} liked {', '.join(liked[:3])} and {len(liked) - 3} more.")
    for where in (None, *_DEMO_QUERIES):
        print(f"\nFor {_DEMO_USER}" + (f", where {where}:" if where else ":"))
        results = model.recommend(
            _DEMO_USER, where, k=5, tag_coverage=1 - _MISSING_TAGS, explain=True
        )
        print_frame(results.drop(columns="user"), "table")
    if options.output:
        model.save(options.output)
        print(f"\nSaved {options.output}. Query it with: boxkernels recommend --help")
