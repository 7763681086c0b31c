"""Reading a hyperparameter from the command line, in the same way for `--set` and `--fix`."""

import json
from argparse import ArgumentTypeError
from ast import literal_eval
from contextlib import suppress
from typing import Any


def assignment(text: str) -> tuple[str, Any]:
    """Split NAME=VALUE into the name and the value.

    Parameters
    ----------
    text : str
        The assignment. Its value is read as JSON or as a Python literal. Anything else, even `none`, stays text.

    Returns
    -------
    tuple of str and object
        The name and the value.

    Examples
    --------
    >>> assignment("lr=1e-3"), assignment("bn=true"), assignment("act=relu")
    (('lr', 0.001), ('bn', True), ('act', 'relu'))
    """
    name, equals, value = (part.strip() for part in text.partition("="))
    if not (name and equals):
        raise ArgumentTypeError(f"expected NAME=VALUE; got {text!r}")
    with suppress(ValueError):
        return name, json.loads(value)
    with suppress(ValueError, SyntaxError, TypeError):
        return name, json.loads(json.dumps(literal_eval(value)))  # a tuple becomes a list, as it does in a file
    return name, value
