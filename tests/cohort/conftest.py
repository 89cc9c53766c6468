import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

PROJECT = Path(__file__).parents[2]


class Walkthrough:
    """Runs the examples of docs/cohort.md in a folder, as a reader would."""

    def __init__(self, folder):
        self.folder = folder
        (folder / "workflows").symlink_to(PROJECT / "workflows")
        page = (PROJECT / "docs/cohort.md").read_text(encoding="utf-8")
        self.examples = re.findall(r"```(sh|python)\n(.*?)```", page, re.DOTALL)

    def run(self, start, *, extra="", status=0):
        """Run the one example that starts so, and return what it printed."""
        ((language, code),) = [each for each in self.examples if each[1].startswith(start)]
        shell = ["bash", "-c"] if language == "sh" else [sys.executable, "-c"]
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        done = subprocess.run(
            [*shell, f"{code.strip()} {extra}"],
            cwd=self.folder,
            env=os.environ | {"PATH": path, "MPLBACKEND": "agg"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=600,
        )
        assert done.returncode == status, done.stdout
        return done.stdout


@pytest.fixture
def walkthrough(tmp_path):
    return Walkthrough(tmp_path)


@pytest.fixture(scope="session")
def example_study(tmp_path_factory):
    """The example cohort, generated and run. Its broken slide makes the exit status 1."""
    study = Walkthrough(tmp_path_factory.mktemp("study"))
    study.run("python workflows/example_cohort.py", extra="--side 640")
    study.run("wsi-pipeline run", status=1)
    return study
