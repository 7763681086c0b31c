"""Show how many runs of a results folder are done, have failed, and are left to do."""

from argparse import ArgumentParser

SHOWN_REASONS = 20


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.add_argument("folder", metavar="DIR", help="the results folder, in which studies may still be running")
    parser.add_argument(
        "--by",
        choices=["method", "dataset"],
        default="method",
        help="count the runs for each model and interval, or for each data set (default: %(default)s)",
    )


def run(folder: str, by: str) -> int:
    """Print the counts and the reasons of failures, and return the exit status."""
    from pyqad.store.folder import METHOD, read_status

    counts, failures, left_by_plan, notes = read_status(folder)
    if counts.empty:
        raise ValueError(f"{folder} holds no study")
    print(", ".join(f"{count:,} {state}" for state, count in counts.sum().items()), end="\n\n")
    print(counts.groupby(METHOD if by == "method" else by).sum().reset_index().to_string(index=False))
    if notes:
        print("", *notes, sep="\n")
    if len(failures):
        print("\nFailed (pyqad study --retry-failed does them again):")
    for (model, reason), count in failures.head(SHOWN_REASONS).items():
        print(f"{count:8,}  {model}: {' '.join(reason.split())}")
    if hidden := failures.iloc[SHOWN_REASONS:].sum():
        print(f"{hidden:8,}  for other reasons; see the column `error` of pyqad.read_results")
    if len(left_by_plan) > 1 and any(left_by_plan.values()):
        print("\nLeft, by study (to give one up, delete its file):")
        for name, count in left_by_plan.items():
            print(f"{count:8,}  {name}")
    return 0
