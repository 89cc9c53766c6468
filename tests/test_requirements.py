"""What pyproject.toml must say of the libraries."""

import ast
import tomllib
from pathlib import Path

from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
PRIVATE_NAMES = {"_read_region": "openslide-python", "_ip": "dask", "_correct_state": "dask"}
"""Each private name of a library that the package uses, and whose it is."""


def test_each_library_whose_private_names_are_used_has_a_ceiling():
    used, own = set(), {"_replace", "_asdict", "_fields", "_make", "_field_defaults", "_exit"}
    for file in (ROOT / "wsi_pipeline").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.FunctionDef):
                own.add(node.name)
            elif isinstance(node, ast.Attribute):
                (own if ast.unparse(node.value) in ("self", "cls") else used).add(node.attr)
    private = {name for name in used - own if name[0] == "_" and name[-1] != "_"}
    assert private <= set(PRIVATE_NAMES)
    needed = {one.name: one.specifier for one in map(Requirement, PROJECT["dependencies"])}
    for name in private:
        assert "<" in {one.operator for one in needed[PRIVATE_NAMES[name]]}


def test_spatialdata_is_at_least_0_7_3():
    (needed,) = map(Requirement, PROJECT["optional-dependencies"]["spatialdata"])
    assert list(needed.specifier.filter(["0.7.2", "0.7.3"])) == ["0.7.3"]
