"""The ``wsi-pipeline`` command."""

import argparse
import gc
import logging
import os
import sys
from collections.abc import Sequence

from wsi_pipeline import __version__
from wsi_pipeline.cli import (
    classify,
    compare,
    demo,
    evaluate,
    export,
    inspect,
    normalize,
    run,
    stains,
    summarize,
    train,
    view,
)
from wsi_pipeline.cli.pipes import outliving_its_reader
from wsi_pipeline.cluster.allocator import keep_freed_memory
from wsi_pipeline.core.errors import PipelineError, UsageError

COMMANDS = (
    run,
    demo,
    inspect,
    stains,
    normalize,
    classify,
    summarize,
    compare,
    export,
    evaluate,
    train,
    view,
)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="wsi-pipeline",
        description="Blind stain separation and nucleus detection for whole-slide images.",
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in COMMANDS:
        name = module.__name__.rpartition(".")[2]
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.add_argument(
            "--verbose", action="store_true", help="log details, such as tracebacks"
        )
        command.set_defaults(execute=module.execute)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    arguments = build_parser().parse_args(argv)
    logger = logging.getLogger("wsi_pipeline")
    logger.handlers = [logging.StreamHandler()]
    logger.setLevel(logging.DEBUG if arguments.verbose else logging.WARNING)
    try:
        return arguments.execute(arguments)
    except PipelineError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    except OSError as error:
        logger.debug("Where it happened:", exc_info=error)
        print(f"error: {error}. Check the path, its permissions and free space.", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Interrupted. Run the same command to go on.", file=sys.stderr)
        return 130


def launch() -> None:
    """Run the command line as a process of its own, which may be tuned as no library may."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Dask does the parallel work.
    keep_freed_memory()
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")  # Tables reuse the tiles' memory.
    # Imports make a million lasting objects, and collecting among them is a fifth of the start.
    # A higher threshold would let each slide's garbage pile up.
    gc.set_threshold(20_000, 5, 5)
    sys.stdout, sys.stderr = map(outliving_its_reader, (sys.stdout, sys.stderr))
    status = main()
    gc.freeze()
    sys.exit(status)
