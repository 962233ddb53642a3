"""The commands' options and help."""

import argparse
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NoReturn, get_args

from boxkernels.recommender import settings

_DEFAULTS, _DESCENT = settings.Settings, settings.Descent()


def _number(convert: type, meaning: str, default: object) -> dict[str, Any]:
    return {"type": convert, "metavar": "N", "help": f"{meaning} (default: {default})"}


# Left out, these take the model's own defaults.
BOX_OPTIONS: dict[str, dict[str, Any]] = {
    "method": {
        "choices": get_args(settings.Method),
        "help": f"geometric is the box paper's system (default: {_DEFAULTS.method})",
    },
    "dim": _number(int, "dimensions of a box", _DEFAULTS.dim),
    "epochs": _number(
        int, "passes over the data", f"{settings.LEAST_SQUARES_EPOCHS}; more if joint"
    ),
    "seed": _number(int, "the same seed and data give the same model", _DEFAULTS.seed),
}
JOINT_OPTIONS = {
    "batch_size": _number(int, "pairs per step", "smaller for small data"),
    "negatives": _number(int, "random items to contrast with each pair", _DESCENT.negatives),
    "learning_rate": _number(float, "the rate at the start", _DESCENT.learning_rate),
    "attribute_weight": _number(
        float, "higher keeps closer to the tags", _DESCENT.attribute_weight
    ),
}
TRAINING_OPTIONS = BOX_OPTIONS | JOINT_OPTIONS
STRUCTURED_OPTIONS: dict[str, dict[str, Any]] = {
    "profile": {
        "choices": ("flat", "item-based", "expansion", "subprofiles"),
        "help": "how a user's query is built (default: flat)",
    },
    "similarity": {
        "choices": get_args(settings.Similarity),
        "help": f"(default: {settings.SIMILARITY})",
    },
    "neighbours": _number(int, "to keep for each item", settings.NEIGHBOURS),
    "rating_column": {"metavar": "NAME", "help": "(default: rating, if there is one)"},
    "ignore_ratings": {"action": "store_true", "default": None, "help": "count every row as 1"},
}
PUBLIC_DATA = ("movielens-1m", "movielens-20m", "lastfm", "movielens-100k")


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def given(options: argparse.Namespace, names: Iterable[str]) -> dict[str, Any]:
    """Those of the named options that were not left out."""
    return {name: value for name in names if (value := getattr(options, name)) is not None}


def refuse(options: argparse.Namespace, names: Iterable[str], what: str) -> None:
    for name in given(options, names):
        if (name, getattr(options, name)) != ("device", "cpu"):
            raise ValueError(f"{flag(name)} does not apply to {what}")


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
            "  boxkernels recommend films.boxes --all-users > everyone.csv",
        )
    )
    _add_evaluate_options(
        command(
            "evaluate",
            "run a paper's experiment, and write its tables and charts",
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

    _add_table_options(parser)

    validation = {"type": Path, "metavar": "TABLE", "help": "held-out likes, to stop early on"}
    groups: dict[str, dict[str, dict[str, Any]]] = {
        "boxes": BOX_OPTIONS | {"validation": validation},
        "joint training (any of these selects it in place of least squares)": JOINT_OPTIONS,
        "structured": STRUCTURED_OPTIONS,
    }
    for title, descriptions in groups.items():
        add = parser.add_argument_group(title).add_argument
        for name, description in descriptions.items():
            add(flag(name), **description)
    _add_device_option(parser)


def _add_evaluate_options(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s data [attributes] -o FOLDER [options]"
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
        required=True,
        metavar="FOLDER",
        help="for the results; an interrupted run goes on from there",
    )
    add("--data-folder", type=Path, metavar="FOLDER", help="of public data (default: download it)")
    add("--quick", action="store_true", help="check in seconds that the experiment runs")
    add("-q", "--quiet", action="store_true", help="show no progress or tables")
    _add_table_options(parser)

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
    _add_device_option(parser)


def _add_table_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("tables").add_argument
    for kind in ("user", "item", "attribute"):
        add(f"--{kind}-column", default=kind, metavar="NAME", help=f"(default: {kind})")
    add("--encoding", type=_encoding, default="utf-8", help="of text files (default: utf-8)")


def _add_recommend_options(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s model [options]"  # After a list of ids, it would be read as one.
    parser.add_argument("model", type=Path, help="a file that boxkernels fit wrote")
    ids: dict[str, Any] = {"action": "extend", "nargs": "+", "metavar": "ID"}

    whom = parser.add_argument_group("for whom (default: nobody in particular)")
    add = whom.add_mutually_exclusive_group().add_argument
    add("-u", "--user", **ids, help="these users")
    add("--all-users", action="store_true", help="every user")
    add("--liked", **ids, help="a new user who liked these items")

    add = parser.add_argument_group("which items").add_argument
    add("-w", "--where", metavar="QUERY", help="attributes with and, or, not, (...) and quotes")
    add("-k", type=int, default=10, help="items per list (default: 10)")
    add(
        "--tag-coverage",
        **_number(float, "the share of the true tags that the table had", settings.TAG_COVERAGE),
    )
    add("--min-probability", **_number(float, "of satisfying the query", "0.5; less with few tags"))
    add(
        "--strict",
        action="store_true",
        default=None,
        help="take the tags as complete, and infer none",
    )
    add("--method", choices=get_args(settings.Method), help="of ranking (default: the model's own)")
    add("--include-seen", action="store_true", help="keep the items that the user already had")
    add("--candidates", **ids, help="choose only among these items")
    add("--exclude", **ids, help="never list these items")

    add = parser.add_argument_group("output").add_argument
    add("--explain", action="store_true", help="show why each item is listed")
    add(
        "--format",
        choices=("table", "csv", "json"),
        help="(default: table on a terminal, else csv)",
    )
    _add_device_option(parser)


def _add_device_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", default="cpu", help="cpu (default) or cuda")


def _encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise argparse.ArgumentTypeError(f"unknown encoding {name!r}") from None
    return name
