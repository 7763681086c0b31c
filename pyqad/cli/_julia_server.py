"""The Python that PyQAD.jl talks to, either as the program that it starts or as a module within Julia's process.

`pyqad.bridge.endpoint` does the work. This module adds the one request that belongs to the command line, which is to
read the arguments of julia/scripts/experiment.jl.
"""

from collections.abc import Sequence
from pathlib import Path

from pyqad.bridge.transport import Message
from pyqad.cli._options import experiment_parser
from pyqad.processes import claim_standard_streams

# The rest of the bridge is imported inside the functions, so that `main` has claimed the standard streams before any
# library can print to them.


def answer(message: Message) -> Message:
    """Return the reply to one of Julia's requests."""
    from pyqad.bridge import endpoint

    return endpoint.answer(message, endpoint.OPERATIONS | {"open_experiment": open_experiment})


def open_experiment(arguments: Sequence[str], project: str) -> Message | int:
    """Begin a job of the experiment script.

    Parameters
    ----------
    arguments : list of str
        The script's command line.
    project : str
        The folder of Julia's active project.

    Returns
    -------
    dict or int
        What the script needs to know of the job. If the help or an error has been printed, it is the exit status.
    """
    from pyqad.bridge import endpoint
    from pyqad.bridge.generativead.experiment import Experiment, ExperimentOptions

    parser = experiment_parser()
    try:
        try:
            experiment = Experiment(ExperimentOptions(**vars(parser.parse_args(arguments))), Path(project))
        except (ValueError, OSError) as error:
            parser.error(str(error))
    except SystemExit as exit_:
        return int(exit_.code or 0)
    return experiment.setup() | {"token": endpoint.keep(experiment)}


def main() -> None:
    """Answer Julia on the standard streams until it hangs up."""
    requests, replies = claim_standard_streams()
    with requests, replies:
        replies.write(b"\n")  # this ends any line that a launcher script has begun

        # Import all that a request needs before the greeting, so that a broken installation fails at the start.
        from pyqad.bridge import endpoint  # noqa: F401
        from pyqad.bridge.transport import wire

        wire.serve(answer, requests, replies)


if __name__ == "__main__":
    main()
