"""What a model file says of its network: the layers, the pixel size, the reach and the types.

The model that is trained and the graph that is run are both built from a `Design`.
"""

from collections.abc import Sequence
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from wsi_pipeline.core.grid import Box
from wsi_pipeline.core.records import Record
from wsi_pipeline.nuclei.network.layers import (
    CELL_TYPES,
    FOLD_PX,
    INPUT_CHANNELS,
    MPP,
    STRIDE_PX,
    TYPE_PX,
)

FIRST_WITH_DAB = "fine_with_dab"
"""Takes the first layer's place on a slide with DAB, where brown may be a nucleus and not pigment.
It differs in its biases alone."""

DEFAULT_WIDTHS = (32, 64, 128, 192)

_MAP_CHANNELS = 4 * FOLD_PX**2
_FEATURES = 32
_LONGEST_REACH_PX = 512


class Layer(Record):
    """A convolution. All but the maps and the types are followed by a ReLU."""

    name: str = Field(pattern=r"^[a-z][a-z0-9_]{0,39}$")
    source: str
    channels: int = Field(ge=1, le=1024)
    kernel: Literal[1, 3, 5] = 3
    stride: Literal[1, 2] = 1
    dilation: int = Field(default=1, ge=1, le=8)
    joins: str | None = None
    """An earlier layer of twice the resolution. The result is enlarged and added to it."""

    @property
    def is_output(self) -> bool:
        return self.name in ("maps", "types")

    @property
    def padding(self) -> int:
        return self.kernel // 2 * self.dilation

    def sources(self, result: Box) -> dict[str, Box]:
        """The cells of earlier layers that some cells of this one depend on, with the padding."""
        own = result.coarser(2) if self.joins else result
        top, left, bottom, right = own.finer(self.stride).grown(self.padding)
        seen = Box(top, left, bottom + 1 - self.stride, right + 1 - self.stride)
        return {self.source: seen} | ({self.joins: result} if self.joins else {})


class Design(Record):
    """The shape of a network, and what its numbers mean."""

    layers: tuple[Layer, ...] = Field(min_length=3, max_length=100)
    """The layers in the order of computing. Three are named "maps", "features" and "types"."""
    mpp: float = Field(default=MPP, ge=0.1, le=2.0)
    """The pixel size that the network was trained at, in µm."""
    reach_px: int = Field(le=_LONGEST_REACH_PX, multiple_of=STRIDE_PX)
    """No output in a square of ``STRIDE_PX`` depends on a pixel farther from it than this."""
    types: tuple[Annotated[str, Field(min_length=1, max_length=200)], ...] = CELL_TYPES

    @classmethod
    def of(
        cls, layers: Sequence[Layer], *, mpp: float = MPP, types: Sequence[str] = CELL_TYPES
    ) -> Self:
        """The design of these layers, with the reach that follows from them."""
        return cls(layers=tuple(layers), mpp=mpp, reach_px=_reach_px(layers), types=tuple(types))

    @property
    def channels(self) -> dict[str, int]:
        """The number of channels of "input" and of each layer."""
        return {"input": INPUT_CHANNELS} | {layer.name: layer.channels for layer in self.layers}

    @property
    def stored_layers(self) -> tuple[Layer, ...]:
        """The layers that have weights in a file: all of them, and the first again for DAB."""
        return *self.layers, self.layers[0].model_copy(update={"name": FIRST_WITH_DAB})

    @model_validator(mode="after")
    def _can_run(self) -> Self:
        cells, channels = cells_px(self.layers), self.channels
        outputs = {
            "maps": (FOLD_PX, _MAP_CHANNELS),
            "types": (TYPE_PX, len(self.types)),
            "features": (TYPE_PX, channels.get("features")),
        }
        for name, shape in outputs.items():
            if (cells.get(name), channels.get(name)) != shape:
                raise ValueError(f"the layer {name} is missing or has the wrong shape")
        if any(one.joins and channels[one.joins] != one.channels for one in self.layers):
            raise ValueError("a layer joins one with other channels")
        if self.reach_px < (needed := _reach_px(self.layers)):
            raise ValueError(f"the layers reach {needed} px, not {self.reach_px}")
        if len(set(self.types)) < len(self.types):
            raise ValueError("a type is named twice")
        return self


def u_net(
    widths: Sequence[int] = DEFAULT_WIDTHS, *, mpp: float = MPP, types: Sequence[str] = CELL_TYPES
) -> Design:
    """The design of the shipped network, at any width.

    Args:
        widths: The channels at 2, 4, 8 and 16 pixels. Three widths give the first network's design,
            which had a dilated layer in place of the fourth level.
        mpp: The pixel size to train at, in µm.
        types: The names of the cell types.
    """
    fine, middle, coarse, *deep = widths
    layers: list[Layer] = []

    def add(name: str, channels: int, source: str | None = None, **options: object) -> None:
        given = {"name": name, "channels": channels, "source": source or layers[-1].name}
        layers.append(Layer.model_validate(given | options))

    add("fine", fine, "input")
    add("to_middle", middle, stride=2)
    add("middle", middle)
    add("to_coarse", coarse, stride=2)
    add("coarse_1", coarse)
    add("coarse_2", coarse, dilation=1 if deep else 2)
    if deep:
        add("deep_0", deep[0], stride=2)
        add("deep_1", deep[0])
        add("deep_2", deep[0])
        add("from_deep", coarse, kernel=1, joins="coarse_2")
    add("coarse_3", coarse)
    add("from_coarse", middle, kernel=1, joins="middle")
    add("middle_1", middle)
    add("middle_2", middle)
    add("from_middle", fine, kernel=1, joins="fine")
    add("fine_1", fine)
    add("maps", _MAP_CHANNELS, kernel=1)
    add("features", _FEATURES, "middle_2", kernel=1)
    add("types", len(types), kernel=1)
    return Design.of(layers, mpp=mpp, types=types)


def cells_px(layers: Sequence[Layer]) -> dict[str, int]:
    """The side, in pixels, of one cell of each layer's result."""
    cells = {"input": FOLD_PX}
    for layer in layers:
        if layer.name in (*cells, FIRST_WITH_DAB) or layer.source not in cells:
            raise ValueError(f"the layer {layer.name} is named twice, or comes before its source")
        cell = cells[layer.source] * layer.stride
        if cell > STRIDE_PX or (layer.joins and 2 * cells.get(layer.joins, 0) != cell):
            raise ValueError(f"the layer {layer.name} has the wrong resolution")
        cells[layer.name] = cell // 2 if layer.joins else cell
    return cells


def _reach_px(layers: Sequence[Layer]) -> int:
    """How far above a square of the stride its outputs look. Strided layers look less far below."""
    cells = cells_px(layers)
    around = dict.fromkeys(cells, 0)
    for layer in reversed(layers):
        margin, cell = around[layer.name], cells[layer.source]
        margin += -margin % (cell * layer.stride) + layer.padding * cell
        for source in filter(None, (layer.source, layer.joins)):
            around[source] = max(around[source], margin)
    return around["input"] + -around["input"] % STRIDE_PX
