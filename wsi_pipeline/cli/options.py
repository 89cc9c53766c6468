"""Options that several commands share, and how options reach a command's function."""

import argparse
from collections.abc import Callable
from typing import TypeVar

Value = TypeVar("Value")


def call(function: Callable[..., Value], arguments: argparse.Namespace, **others: object) -> Value:
    """Call a function with the options that are named like its parameters, and with ``others``."""
    from inspect import signature

    names = signature(function).parameters
    return function(
        **{name: one for name, one in vars(arguments).items() if name in names} | others
    )


def add_settings_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("settings")
    group.add_argument("--config", metavar="FILE", help="a TOML file like conf/defaults.toml")
    group.add_argument(
        "--set",
        dest="settings",
        metavar="KEY=VALUE",
        action="append",
        default=[],
        help="change one setting, such as slide.analysis_mpp=0.25; may be repeated",
    )
    group.add_argument(
        "--stains",
        metavar="NAME|FILE",
        help="a preset (h-e, the default; h-dab, h-red, h-aec, h-dab-red, methyl-green-dab, "
        "papanicolaou, giemsa, pas, trichrome), or a file of hues or fixed vectors",
    )


def add_detector_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--detector",
        metavar="NAME|FILE",
        help="network (the default), sgms (the papers' method), or a file from `train`",
    )


def add_cluster_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("where to run (default: all cores of this machine)")
    group.add_argument("--workers", metavar="N", type=int, help="use N cores of this machine")
    group.add_argument("--scheduler", metavar="ADDRESS", help="use a running Dask scheduler")
    group.add_argument("--cluster", metavar="FILE", help="submit jobs, as in conf/slurm.toml")
