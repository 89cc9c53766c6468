"""The command line, signalled at a chosen call: saboteur.py SIGNAL MODULE:NAME COUNT ARGS..."""

import itertools
import os
import pkgutil
import signal
import sys

from wsi_pipeline.cli.main import main

name, target, count, *arguments = sys.argv[1:]
place, _, attribute = target.rpartition(".")
owner = pkgutil.resolve_name(place)
original, calls = getattr(owner, attribute), itertools.count(1)


def sabotaged(*args, **kwargs):
    if next(calls) == int(count):
        os.kill(os.getpid(), signal.Signals[name])
    return original(*args, **kwargs)


setattr(owner, attribute, sabotaged)
signal.signal(signal.SIGINT, signal.default_int_handler)  # Even if the tests run in the background.
sys.exit(main(arguments))
