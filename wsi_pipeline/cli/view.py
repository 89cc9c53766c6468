"""Look at results anywhere on a slide, and review them, in a browser."""

import argparse
import signal
import time
from contextlib import suppress

from wsi_pipeline.cli.options import call


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("results", metavar="RESULTS", help="the folder that was given to run's -o")
    add("inputs", nargs="*", metavar="INPUT", help="where the slides are, as for run")
    add("--port", type=int, default=0, metavar="N", help="by default, any that is free")
    add("--no-browser", action="store_true", help="only print the link")


def execute(arguments: argparse.Namespace) -> int:
    from wsi_pipeline.commands.view import view

    # Like Ctrl-C, these let the tables take in the last steps. Under nohup, SIGHUP stays ignored.
    endings: list[int] = []
    for number in (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda number, _: endings.append(number))
    with call(view, arguments) as viewer, suppress(KeyboardInterrupt):
        print(f"Open {viewer.url}\nPress Ctrl-C to stop. Each step is saved at once.", flush=True)
        while not endings:
            time.sleep(0.2)
    return 0
