"""The commands' options and help."""

import argparse
from pathlib import Path
from typing import Any, NoReturn

# Left out, these take the model's own defaults.
TRAINING_OPTIONS = {
    "dim": (int, "dimensions of a box (default: 64)"),
    "epochs": (int, "passes over the data (default: more for small data)"),
    "batch_size": (int, "pairs per step (default: smaller for small data)"),
    "negatives": (int, "random items to contrast with each pair (default: 10)"),
    "learning_rate": (float, "the rate at the start (default: 0.1)"),
    "attribute_weight": (float, "higher keeps closer to the known tags (default: 2.3)"),
    "seed": (int, "the same seed and data give the same model (default: 0)"),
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
            "  boxkernels fit plays.parquet --user-column fan --item-column song -o songs.boxes",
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
    add("--validation", type=Path, metavar="TABLE", help="held-out interactions, to stop early on")
    add("-q", "--quiet", action="store_true", help="show no progress or summary")

    add = parser.add_argument_group("tables").add_argument
    for kind in ("user", "item", "attribute"):
        add(f"--{kind}-column", default=kind, metavar="NAME", help=f"(default: {kind})")
    add("--encoding", type=_encoding, default="utf-8", help="of text files (default: utf-8)")

    add = parser.add_argument_group("training").add_argument
    for name, (convert, meaning) in TRAINING_OPTIONS.items():
        add(f"--{name.replace('_', '-')}", type=convert, metavar="N", help=meaning)
    _add_device_option(parser)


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
    add("--strict", action="store_true", help="take the tags as complete, and infer none")
    add("--include-seen", action="store_true", help="keep the items that the user already had")
    add("--candidates", **ids, help="choose only among these items")
    add("--exclude", **ids, help="never list these items")

    add = parser.add_argument_group("output").add_argument
    add("--explain", action="store_true", help="show which attributes are known or inferred")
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
