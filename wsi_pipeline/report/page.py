"""What all reports share: the page, numbers, colours and inline images."""

import base64
import math
import os
from contextlib import suppress
from functools import cache
from typing import Any

import imagecodecs
import jinja2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from wsi_pipeline import __version__
from wsi_pipeline.core.cache import cache_folder

NOT_MEASURED = "–"

Context = dict[str, Any]
"""The values that a template, or one of its sections, is filled with."""


def render_page(template: str, **context: Any) -> str:
    """Fill a template of report/templates. Every value is escaped unless it is ``Markup``."""
    return _environment().get_template(template).render(version=__version__, **context)


def number(value: float | None, digits: int = 3) -> str:
    """A number as text: at least ``digits`` digits, thousands separated, and no exponent."""
    if value is None or not math.isfinite(value):
        return NOT_MEASURED
    if isinstance(value, int | np.integer) or value == 0:
        return f"{value:,.0f}"
    return f"{value:,.{max(digits - 1 - math.floor(math.log10(abs(value))), 0)}f}"


def percent(share: float | None, decimals: int = 1) -> str:
    return NOT_MEASURED if share is None else f"{share:.{decimals}%}"


def hex_colour(rgb: ArrayLike) -> str:
    return "#" + bytes(map(round, np.asarray(rgb).tolist())).hex()


def stain_colour(vector: ArrayLike, depth: float = 0.8) -> str:
    """The CSS colour of a stain on white, at an optical density."""
    return hex_colour(255 * 10 ** (-depth * np.clip(vector, 0, None)))


def image_url(pixels: NDArray[np.uint8], *, lossless: bool = False, quality: int = 85) -> str:
    """A data URL of an RGB image, or of an RGBA one if ``lossless``."""
    if lossless:  # To try each filter on each row would take four times as long.
        return file_url(imagecodecs.png_encode(pixels, 1, filter=imagecodecs.PNG.FILTER.UP), "png")
    return file_url(imagecodecs.jpeg8_encode(pixels, quality), "jpeg")


def file_url(image: bytes | bytearray, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(image).decode()}"


@cache
def _environment() -> jinja2.Environment:
    with suppress(OSError):
        cache_folder().mkdir(parents=True, exist_ok=True)
    compiled = jinja2.FileSystemBytecodeCache(str(cache_folder()))
    environment = jinja2.Environment(
        bytecode_cache=compiled if os.access(cache_folder(), os.W_OK) else None,
        loader=jinja2.PackageLoader("wsi_pipeline.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        number=number, percent=percent, hex_colour=hex_colour, stain_colour=stain_colour
    )
    return environment
