"""Every public function, class and method says what it is, and lists its arguments."""

import ast
import inspect
import re
from pathlib import Path

import pytest

import wsi_pipeline

STUB = ast.parse(Path(wsi_pipeline.__file__).with_suffix(".pyi").read_text("utf-8"))
NAMES = [name.name for line in STUB.body for name in getattr(line, "names", ())]


def members(name):
    """The public object of this name and, if it is a class, the public members that we wrote."""
    public = getattr(wsi_pipeline, name)
    yield name, public
    for key, member in inspect.getmembers(public) if inspect.isclass(public) else ():
        for wrapped in ("fget", "func", "__func__"):
            member = getattr(member, wrapped, member)
        is_ours = inspect.isfunction(member) and member.__module__.startswith("wsi_pipeline")
        if is_ours and (key == "__call__" or not key.startswith("_")):
            yield f"{name}.{key}", member


def arguments(member):
    """Those of a function, or of a constructor that we wrote. A record describes its fields."""
    if inspect.isclass(member):
        member = member.__init__
        if "wsi_pipeline" not in getattr(getattr(member, "__code__", None), "co_filename", ""):
            return []
    return [name for name in inspect.signature(member).parameters if name not in ("self", "cls")]


@pytest.mark.parametrize("name", NAMES)
def test_it_has_a_docstring_that_lists_its_arguments(name):
    faults = {}
    for title, member in members(name):
        text = (member.__doc__ if inspect.isclass(member) else inspect.getdoc(member)) or ""
        listed = re.findall(r"^\s+\**([\w, ]+):\s", text.partition("Args:")[2], re.MULTILINE)
        if lacking := set(arguments(member)) - set(", ".join(listed).split(", ")):
            faults[title] = sorted(lacking)
        elif not text:
            faults[title] = "no docstring"
    assert not faults
