"""The commands' options and help."""

import argparse
from pathlib import Path
from typing import Any, NoReturn, get_args

from boxkernels.cli.options import (
    BOX_OPTIONS,
    IDS,
    JOINT_OPTIONS,
    PUBLIC_DATA,
    STRUCTURED_OPTIONS,
    add_device_option,
    add_format_option,
    add_query_options,
    add_table_options,
    flag,
)
from boxkernels.recommender import settings

_TABLE: dict[str, Any] = {"type": Path, "metavar": "TABLE"}
_METHOD: dict[str, Any] = {
    "choices": get_args(settings.Method),
    "help": "of ranking (default: the model's own)",
}
_ON_UNKNOWN: dict[str, Any] = {
    "choices": get_args(settings.OnUnknown),
    "help": "for a user that the model does not have (default: error)",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"boxkernels: error: {message} (see {self.prog} --help)\n")


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="boxkernels",
        description="Personal recommendations under constraints such as 'comedy and not romance'.",
        epilog="Start with: boxkernels demo",
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, examples: str) -> argparse.ArgumentParser:
        return commands.add_parser(
            name,
            help=summary,
            description=f"{summary[0].upper()}{summary[1:]}.",
            epilog=f"examples:\n{examples}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )

    _add_fit_options(
        command(
            "fit",
            "train a model on CSV, TSV or Parquet tables",
            "  boxkernels fit likes.csv genres.csv -o films.boxes\n"
            "  boxkernels fit plays.parquet --user-column fan --item-column song -o songs.boxes\n"
            "  boxkernels fit ratings.csv movies.csv --user-column userId \\\n"
            "    --item-column movieId --attribute-column genres --split '|' -o movies.boxes\n"
            "  boxkernels fit ratings.csv --model structured -o films.cf\n"
            "  torchrun --nproc-per-node 2 -m boxkernels fit likes.csv -o films.boxes",
        )
    )
    _add_recommend_options(
        command(
            "recommend",
            "list the best items for users, from a saved model",
            "  boxkernels recommend films.boxes --user user1 --where 'comedy and not romance'\n"
            "  boxkernels recommend films.boxes --where '\"film noir\" or horror' --explain\n"
            "  boxkernels recommend movies.boxes -u 1 --titles movies.csv --item-column movieId\n"
            "  boxkernels recommend films.boxes --all-users > everyone.csv",
        )
    )
    _add_predict_options(
        command(
            "predict",
            "score given users and items, from a saved model",
            "  boxkernels predict films.boxes pairs.csv > scores.csv",
        )
    )
    _add_update_options(
        command(
            "update",
            "add likes, users, items and tags to a saved model, without a refit",
            "  boxkernels update films.boxes new_likes.csv new_genres.csv\n"
            "  boxkernels update films.boxes --tags new_genres.csv -o newer.boxes",
        )
    )
    _add_remove_options(
        command(
            "remove",
            "delete users, items, likes or tags from a saved model",
            "  boxkernels remove films.boxes --user user1 user2\n"
            "  boxkernels remove films.boxes --likes undone.csv",
        )
    )
    _add_evaluate_options(
        command(
            "evaluate",
            "measure the recommenders on your tables, or run a paper's experiment",
            "  boxkernels evaluate likes.csv --time-column date\n"
            "  boxkernels evaluate later_likes.csv --saved films.boxes\n"
            "  boxkernels evaluate lastfm -o results --models boxes ease popularity --trials 1\n"
            "  boxkernels evaluate likes.csv genres.csv -o results --quick\n"
            "  boxkernels evaluate movielens-100k -o poster",
        )
    )
    demo = command(
        "demo",
        "train on a generated film catalogue and answer a few queries",
        "  boxkernels demo -o films.boxes",
    )
    demo.add_argument("-o", "--output", type=Path, metavar="MODEL", help="also save the model")
    return parser


def _add_fit_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("interactions", type=Path, help="a table of users and the items they liked")
    add("attributes", type=Path, nargs="?", help="a table of attributes and items; may have gaps")
    add("-o", "--output", type=Path, required=True, metavar="MODEL", help="the file to write")
    add("--model", choices=("boxes", "structured"), default="boxes", help="(default: boxes)")
    add("-q", "--quiet", action="store_true", help="show no progress or summary")

    add_table_options(parser, "likes", "tags")

    validation = _TABLE | {"help": "held-out likes, to stop early on"}
    groups: dict[str, dict[str, dict[str, Any]]] = {
        "boxes": BOX_OPTIONS | {"validation": validation},
        "joint training (any of these selects it in place of least squares)": JOINT_OPTIONS,
        "structured": STRUCTURED_OPTIONS,
    }
    for title, descriptions in groups.items():
        add = parser.add_argument_group(title).add_argument
        for name, description in descriptions.items():
            add(flag(name), **description)
    add_device_option(parser)


def _add_evaluate_options(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s data [attributes] [options]"
    add = parser.add_argument
    add(
        "data",
        help=f"a table of interactions, or one of {', '.join(PUBLIC_DATA)}. "
        "The last runs the structured CF poster's experiment, and the others the box paper's",
    )
    add("attributes", type=Path, nargs="?", help="a table of attributes and items")
    add(
        "-o",
        "--output",
        type=Path,
        metavar="FOLDER",
        help="for the results. With two tables, it also runs the box paper's experiment, which "
        "goes on from there if it is interrupted",
    )
    add("--data-folder", type=Path, metavar="FOLDER", help="of public data (default: download it)")
    add("--quick", action="store_true", help="check in seconds, on part of the data, that it runs")
    add("-q", "--quiet", action="store_true", help="show no progress or tables")
    add_table_options(parser, "likes", "tags")
    add_query_options(parser)

    add = parser.add_argument_group("the measures of your own tables").add_argument
    add("-k", type=int, help=f"items per list (default: {settings.LIST_LENGTH})")
    add(
        "--test-share",
        type=float,
        metavar="N",
        help=f"to hold out (default: {settings.TEST_SHARE})",
    )
    add("--time-column", metavar="NAME", help="hold out the latest rows (default: random ones)")
    add("--saved", type=Path, metavar="MODEL", help="measure this model, with all rows held out")

    add = parser.add_argument_group("the box paper's experiment").add_argument
    add(
        "--models",
        nargs="+",
        metavar="NAME",
        help="of boxes, boxes-tuned, boxes-paper, mf, neumf, lightgcn, ease, popularity "
        "(default: all). The report covers just these",
    )
    add("--seeds", nargs="+", type=int, metavar="N", help="one for each split (default: 0 1 2)")
    add("--trials", type=int, metavar="N", help="settings that each model tries (default: 10)")
    add("--space", choices=("ours", "paper"), help="of settings to search (default: ours)")
    add("--no-spectrum", action="store_true", default=None, help="skip the generalisation spectrum")
    add("--draws", type=int, metavar="N", help="triples to hold out (default: by the data's size)")
    add("--pool", type=int, metavar="N", help="tags that they may use (default: likewise)")
    add("--alpha", type=float, metavar="N", help="the most that two attributes may share")
    add("--epsilon", type=int, metavar="N", help="and the least, in items")
    add_device_option(parser)


def _add_recommend_options(parser: argparse.ArgumentParser) -> None:
    _add_model(parser, "[options]")
    whom = parser.add_argument_group("for whom (default: nobody in particular)")
    add = whom.add_mutually_exclusive_group().add_argument
    add("-u", "--user", **IDS, help="these users")
    add("--all-users", action="store_true", help="every user")
    add("--liked", **IDS, help="a new user who liked these items")
    add("--similar-to", **IDS, help="list the items most like each of these")
    whom.add_argument("--disliked", **IDS, help="with --liked: the items that they disliked")
    whom.add_argument("--on-unknown", **_ON_UNKNOWN)
    add_query_options(parser)

    which = parser.add_argument_group("which items")
    add = which.add_argument
    add("-k", type=int, default=settings.LIST_LENGTH, help="items per list (default: %(default)s)")
    add("--method", **_METHOD)
    add("--include-seen", action="store_true", help="keep the items that the user already had")
    for name, meaning in (("candidates", "choose only among"), ("exclude", "never list")):
        add = which.add_mutually_exclusive_group().add_argument
        add(f"--{name}", **IDS, help=f"{meaning} these items")
        add(f"--{name}-table", **_TABLE, help="the same for each user, as rows of user and item")

    add = parser.add_argument_group("output").add_argument
    add("--explain", action="store_true", help="show why each item is listed")
    add("--titles", **_TABLE, help="of items and their titles, to show beside them")
    add_format_option(parser)
    add_table_options(parser, "titles")


def _add_predict_options(parser: argparse.ArgumentParser) -> None:
    _add_model(parser, "pairs [options]")
    parser.add_argument("pairs", type=Path, help="a table of users and items")
    parser.add_argument("--on-unknown", **_ON_UNKNOWN)
    parser.add_argument("--method", **_METHOD)
    add_format_option(parser)
    add_query_options(parser, lists=False)
    add_table_options(parser)


def _add_update_options(parser: argparse.ArgumentParser) -> None:
    _add_model(parser, "[interactions] [attributes] [options]", saves=True)
    add = parser.add_argument
    add("interactions", type=Path, nargs="?", help="a table of users and the items they liked")
    add("attributes", type=Path, nargs="?", help="a table of attributes and items")
    add("--tags", **_TABLE, help="the table of attributes, when there are no interactions")
    add_table_options(parser, "likes", "tags")


def _add_remove_options(parser: argparse.ArgumentParser) -> None:
    _add_model(parser, "[options]", saves=True)
    what = parser.add_argument_group("what to remove")
    what.add_argument("-u", "--user", **IDS, help="these users, with their likes")
    what.add_argument("--item", **IDS, help="these items, with their likes and tags")
    what.add_argument("--likes", **_TABLE, help="these rows of user and item")
    add = what.add_mutually_exclusive_group().add_argument
    add("--attribute", **IDS, help="these attributes, from every item")
    add("--tags", **_TABLE, help="these rows of attribute and item")
    what.add_argument(
        "--on-unknown", choices=("error", "skip"), default="error", help="(default: error)"
    )
    add_table_options(parser, "tags")


def _add_model(parser: argparse.ArgumentParser, usage: str, *, saves: bool = False) -> None:
    parser.usage = f"%(prog)s model {usage}"  # After a list of ids, it would be read as one.
    add = parser.add_argument
    add("model", type=Path, help="a file that boxkernels fit wrote")
    if saves:
        add("-o", "--output", type=Path, metavar="MODEL", help="(default: replace the model)")
        add("-q", "--quiet", action="store_true", help="show no summary")
    add_device_option(parser)
