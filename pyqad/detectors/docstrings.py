"""Completing a detector's docstring from those of its base classes, so that each parameter is explained once.

A class lists, in numpydoc form, only the parameters and attributes that it adds or explains differently. The default of
each parameter is taken from the class itself, so the text cannot disagree with the code.
"""

import inspect
import re

INHERITED_SECTIONS = ("Parameters", "Attributes")
HEADING = re.compile(r"^([A-Z][A-Za-z ]+)\n-+\n", re.MULTILINE)


def completed_docstring(kind: type, bases: list[type]) -> str:
    """The docstring of `kind`, with its own entries first and then those of `bases`, the nearest first."""
    introduction, sections = _sections(kind)
    merged = {}
    for title in INHERITED_SECTIONS:
        entries: dict[str, str] = {}
        for each in (kind, *bases):
            for entry in filter(None, re.split(r"\n(?=\S)", _sections(each)[1].get(title, ""))):
                entries.setdefault(entry.split()[0], entry)
        if title == "Parameters":
            entries = {name: _with_default(entry, kind, name) for name, entry in entries.items()}
        merged[title] = "\n".join(entries.values())
    merged |= {title: text for title, text in sections.items() if title not in merged}
    parts = [f"{title}\n{'-' * len(title)}\n{text}" for title, text in merged.items() if text]
    return "\n\n".join([introduction, *parts]) + "\n"


def _sections(kind: type) -> tuple[str, dict[str, str]]:
    """The text before the first heading, and the text under each."""
    introduction, *rest = (part.strip() for part in HEADING.split(inspect.cleandoc(kind.__doc__ or "")))
    return introduction, dict(zip(rest[::2], rest[1::2], strict=True))


def _with_default(entry: str, kind: type, name: str) -> str:
    first, newline, description = entry.partition("\n")
    first = first.partition(", default=")[0]
    if hasattr(kind, name):
        default = getattr(kind, name)
        first += f', default="{default}"' if isinstance(default, str) else f", default={default!r}"
    return first + newline + description
