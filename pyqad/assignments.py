"""A hyperparameter on the command line, for `--set` and `--fix` alike. Nothing heavy is imported."""

import json
from argparse import ArgumentTypeError
from ast import literal_eval
from contextlib import suppress
from typing import Any


def assignment(text: str) -> tuple[str, Any]:
    """NAME=VALUE, with the value as JSON or Python writes it. Anything else, `none` too, is text."""
    name, equals, value = (part.strip() for part in text.partition("="))
    if not (name and equals):
        raise ArgumentTypeError(f"expected NAME=VALUE; got {text!r}")
    with suppress(ValueError):
        return name, json.loads(value)
    with suppress(ValueError, SyntaxError, TypeError):
        return name, json.loads(json.dumps(literal_eval(value)))  # as it comes back from a file: a tuple is a list
    return name, value
