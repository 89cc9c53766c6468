"""An open slide."""

import hashlib
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.core.errors import UsageError
from wsi_pipeline.core.grid import Box
from wsi_pipeline.core.remote import Place, Remote, locate
from wsi_pipeline.slide.colour import choose_colours
from wsi_pipeline.slide.discover import fingerprint, main_file, unreadable
from wsi_pipeline.slide.info import SlideInfo
from wsi_pipeline.slide.pixels import Pixels, read_reduced
from wsi_pipeline.slide.readers.choose import open_source
from wsi_pipeline.slide.readers.image_source import ArraySource
from wsi_pipeline.slide.readers.source import Source, check_size
from wsi_pipeline.slide.resample import Scale
from wsi_pipeline.slide.settings import DEFAULTS, PLAUSIBLE_UM, SlideSettings, check_mpp

if TYPE_CHECKING:
    import dask.array

_AGREEMENT = 0.05
_CHUNK_PX = 2048
_FINEST_USUAL_UM = 0.08


class Slide:
    """A brightfield RGB image, from ``open_slide`` or ``Slide.from_array``.

    It is safe to use from several threads. Pickling sends the path, and the receiver opens the
    file again.

    Args:
        source: The reader of its pixels.
        path: Where it is, or None for an array.
        mpp, settings: As for `open_slide`.
    """

    def __init__(
        self, source: Source, path: Place | None, mpp: float | None, settings: SlideSettings
    ) -> None:
        self.source, self.path = source, path
        self._mpp, self.settings = mpp, settings
        self.name = str(path or "the array")
        self.shape = source.levels[0].shape
        check_size(self.name, self.shape)
        pixel_um, origin, doubts = _choose_pixel_size(source, mpp, force=settings.force_mpp)
        self.pixel_um = pixel_um
        icc, self._table = choose_colours(
            source.icc_profile(), settings.icc, is_dicom=source.format == "dicom"
        )
        if icc == "unusable":
            doubts.append("Its ICC profile is damaged or not for RGB; colours are used as stored.")
        self.info = SlideInfo(
            format=source.format,
            width_px=self.shape[1],
            height_px=self.shape[0],
            levels=sum(level.is_stored for level in source.levels),
            pixel_um=pixel_um,
            pixel_um_source=origin,
            stated_um=source.stated_um,
            objective_power=source.objective_power,
            bounds=source.bounds,
            icc=icc,
            warnings=(*source.warnings, *doubts),
        )

    @classmethod
    def from_array(cls, rgb: NDArray[np.uint8], *, mpp: float | None = None) -> Self:
        """Treat an array as a slide, without a copy.

        Args:
            rgb: uint8 RGB (rows, columns, 3), or RGBA (rows, columns, 4).
            mpp: Its pixel size in µm.
        """
        rgb = np.asarray(rgb)
        if rgb.dtype != np.uint8 or rgb.ndim != 3 or rgb.shape[2] not in (3, 4):
            raise UsageError(
                f"An image must be uint8 with the shape (rows, columns, 3), not {rgb.dtype} with "
                f"the shape {rgb.shape}. Convert it to 8-bit RGB."
            )
        return cls(ArraySource(rgb), None, mpp, DEFAULTS)

    def read(self, box: Box | tuple[int, int, int, int]) -> NDArray[np.uint8]:
        """Read RGB pixels of level 0. What the file lacks is white.

        Args:
            box: (top, left, bottom, right) in level-0 pixels.
        """
        scale = Scale(Fraction(1), Fraction(1), self.shape)
        return self.read_level(0, scale, Box(*box).clipped(Box.of_shape(self.shape)), 1).rgb

    def read_level(
        self, level: int, scale: Scale, box: Box, square_px: int, **options: Any
    ) -> Pixels:
        """Read reduced pixels from one level of the pyramid, in the slide's corrected colours.

        Args:
            level, scale, box, square_px, options: As for `read_reduced`.
        """
        try:
            return read_reduced(self.source, level, scale, box, square_px, self._table, **options)
        except OSError as error:
            raise unreadable(self.name, error) from error

    def to_dask(self) -> "dask.array.Array":
        """Level 0 as a lazy (rows, columns, 3) array of uint8, as ``read`` gives it."""
        import dask.array

        block = self.source.levels[0].block
        sides = [min(side * max(_CHUNK_PX // side, 1), 2 * _CHUNK_PX) for side in block]
        return dask.array.map_blocks(
            _read_chunk,
            self,
            chunks=dask.array.core.normalize_chunks((*sides, 3), (*self.shape, 3)),
            meta=np.empty((0, 0, 3), np.uint8),
            dtype=np.uint8,
            name=f"slide-{self.__dask_tokenize__()}",
        )

    def fingerprint(self) -> str:
        """A hash of samples from all over the slide's content."""
        if self.path is None:
            pixels = self.read(Box.of_shape(self.shape))
            return hashlib.sha256(repr(self.shape).encode() + pixels.tobytes()).hexdigest()[:32]
        return fingerprint(self.path)

    def close(self) -> None:
        """Close the slide's file."""
        self.source.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        if self.path is None:
            return Slide, (self.source, None, self._mpp, self.settings)
        return partial(open_slide, mpp=self._mpp, settings=self.settings), (self.path.absolute(),)

    def __dask_tokenize__(self) -> str:
        return f"{self.fingerprint()}-{self.settings.icc}"

    def __repr__(self) -> str:
        size = f"{self.pixel_um[1]:.4g} µm/px" if self.pixel_um else "pixel size unknown"
        extent = f"{self.shape[1]} x {self.shape[0]} px"
        return f"<Slide {Path(self.name).name}: {self.info.format}, {extent}, {size}>"


def open_slide(
    path: str | Place, *, mpp: float | None = None, settings: SlideSettings = DEFAULTS
) -> Slide:
    """Open a slide or an ordinary image, or raise ``SlideError`` with the cause.

    Args:
        path: A file, a URL, or a folder that holds one DICOM series.
        mpp: The pixel size in µm, if the file lacks a plausible one.
        settings: The ``slide`` section of the settings.
    """
    path = locate(path)
    try:
        if isinstance(path, Remote):
            from wsi_pipeline.slide.remote.remote_source import RemoteSource

            return Slide(RemoteSource(path, settings), path, mpp, settings)
        return Slide(open_source(Path(str(main_file(path))), settings), path, mpp, settings)
    except OSError as error:
        raise unreadable(path, error) from error


def _read_chunk(slide: Slide, block_info: dict[Any, Any]) -> NDArray[np.uint8]:
    (top, bottom), (left, right), _ = block_info[None]["array-location"]
    return slide.read((top, left, bottom, right))


def _choose_pixel_size(
    source: Source, mpp: float | None, *, force: bool
) -> tuple[tuple[float, float] | None, str | None, list[str]]:
    """The pixel size to use, where it came from, and doubts about it."""
    low, high = PLAUSIBLE_UM
    check_mpp(mpp)
    stated = source.stated_um
    if stated is None or not all(low <= size <= high for size in stated):
        return (None, None, []) if mpp is None else ((mpp, mpp), "given", [])
    doubts = []
    if mpp is not None and any(abs(size / mpp - 1) > _AGREEMENT for size in stated):
        found = f"The slide states {stated[1]:.4g} µm a pixel"
        doubts.append(
            f"{found}; the given {mpp:g} was used in its place."
            if force
            else f"{found}, which was used, not the given {mpp:g}. "
            "To force that, add --set slide.force_mpp=true or use a manifest's mpp column."
        )
    if mpp is not None and force:
        return (mpp, mpp), "given", doubts
    power = source.objective_power
    # Scanners' pixels measure 2.5 to 11 µm on the sensor's side of the objective.
    if power and not 2 <= power * stated[1] <= 16:
        doubts.append(
            f"{stated[1]:.4g} µm a pixel is unusual for a {power:g}x scan. Check it: if the slide "
            "was resized, give the true size in a manifest's mpp column."
        )
    elif stated[1] < _FINEST_USUAL_UM:
        doubts.append(
            f"{stated[1]:.4g} µm a pixel is finer than scanners go. Check it, and give the true "
            "size in a manifest's mpp column."
        )
    return stated, source.stated_in, doubts
