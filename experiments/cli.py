"""The `hsrbm` command: dispatches to the binary of a subcommand."""

import importlib
import os
import sys

BINARIES = {
    "train": "train an RBM, a DBN or a DBM, and write a run directory",
    "sweep": "train over a grid of settings in one compiled program",
    "prune": "remove hidden units from a stored run",
    "evaluate": "compute a run's likelihood, accuracy and feature metrics",
    "transform": "write a run's features for a data set",
    "predict": "write a run's predictions for a data set",
    "sample": "draw samples from a run, or impute missing values",
    "contacts": "score the pairs of sites of a sequence family as contacts",
    "mutations": "score the mutants of a wild-type sequence",
    "impute": "copy a table with its missing cells filled",
    "score": "write an anomaly score for each row",
    "reproduce": "reproduce an experiment of the papers, and test its claims",
}

_USAGE = "\n".join(
    [
        "Sparse, deep and prunable Boltzmann machines.\n\nusage: hsrbm COMMAND [--flag=value ...]\n",
        *(f"  {name:<10} {summary}" for name, summary in BINARIES.items()),
        "\n`hsrbm COMMAND --help` lists a command's flags.",
    ]
)


def main() -> None:
    if sys.getfilesystemencoding() == "ascii":  # the C locale cannot represent non-ASCII paths and column names
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])
    name = sys.argv[1] if len(sys.argv) > 1 else "--help"
    if name in ("-h", "--help", "help"):
        print(_USAGE)
    elif name in BINARIES:
        importlib.import_module(f"{__package__}.{name}").main(sys.argv[2:])
    else:
        sys.exit(f"hsrbm: {name!r} is not a command; choose from {', '.join(BINARIES)}")


if __name__ == "__main__":
    main()
