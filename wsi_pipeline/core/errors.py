"""Errors meant for users. Each message is one line: the file, the cause and the next step."""

import importlib
from types import ModuleType


class PipelineError(Exception):
    """Base of every error that the user, not the program, can put right."""


class UsageError(PipelineError):
    """The call or the configuration is wrong. The command line exits with status 2."""


class SlideError(PipelineError):
    """One slide cannot be read or analysed. The command line exits with status 1."""


class WrongChoice(SlideError):
    """What the user gave, such as a map, does not fit the slide. What was detected is sound."""


def import_extra(module: str, *, extra: str) -> ModuleType:
    """Import an optional dependency, or name the extra that installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UsageError(
            f"This needs {module}, which is not installed. "
            f'In the wsi-pipeline checkout, run: pip install ".[{extra}]"'
        ) from error
