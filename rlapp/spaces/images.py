"""Which observations are images or boards. Needs no TensorFlow."""

from typing import NamedTuple

from gymnasium import spaces

from rlapp.configs.schema import Config
from rlapp.spaces.description import ENCODING, EnvDescription, Leaf
from rlapp.spaces.sets import set_leaves

_LARGE_SIDE = 36  # The least that the Atari network's strides can take.
_NEARLY_SQUARE = 4 / 3
_GRID_SIDE, _MOST_CATEGORIES = 25, 16


class ImageForm(NamedTuple):
    """Where a leaf keeps its rows and columns. All its other axes are channels."""

    row_axis: int
    rows: int
    columns: int

    @property
    def large(self) -> bool:
        return min(self.rows, self.columns) >= _LARGE_SIDE


def image_form(leaf: Leaf, layout: str = "auto", encoding: int = ENCODING) -> ImageForm | None:
    """Reads `[H, W]` bytes, `[H, W, C]`, `[C, H, W]` and stacks of those as images."""
    shape = leaf.shape
    if not isinstance(leaf.space, spaces.Box | spaces.MultiBinary) or not 2 <= len(shape) <= 4:
        return None
    if len(shape) == 2:
        is_picture = leaf.observation_dtype == "uint8" and min(shape) >= 5
        return ImageForm(0, *shape) if is_picture else None
    is_first = _has_channels_first(shape[-3:], encoding) if layout == "auto" else "first" in layout
    row_axis = len(shape) - (2 if is_first else 3)
    form = ImageForm(row_axis, *shape[row_axis : row_axis + 2])
    return form if min(form.rows, form.columns) >= 3 else None


def may_be_an_image(leaf: Leaf) -> bool:
    return any(image_form(leaf, layout) for layout in ("channels_first", "channels_last"))


def convolved_images(description: EnvDescription, config: Config) -> dict[str, ImageForm]:
    """The leaves that the built-in encoder convolves, or that a user's own probably does."""
    return {} if config.network.encoder == "dense" else _images(description, config)


def normalized_as_images(description: EnvDescription, config: Config) -> set[str]:
    """The leaves whose elements share one statistic, or are pixels that need none."""
    images = _images(description, config)
    if config.network.encoder == "dense" and description.encoding > 1:
        fields = description.observation_fields
        return {name for name in images if fields[name][1] == "uint8"}
    return set(images)


def categories_in_grids(description: EnvDescription, config: Config) -> dict[str, int]:
    """The small images of bytes, each with how many of its lowest values get a one-hot as well.

    Such a grid often holds the numbers of kinds of things, and declares 0 to 255 all the same.
    """
    forms = _images(description, config) if description.encoding >= 3 else {}
    return {
        leaf.name: min(top + 1, _MOST_CATEGORIES)
        for leaf in description.observations.leaves
        if (form := forms.get(leaf.name)) and max(form.rows, form.columns) <= _GRID_SIDE
        if leaf.observation_dtype == "uint8" and (top := int(leaf.bounds[1].max())) > 1
    }


def _images(description: EnvDescription, config: Config) -> dict[str, ImageForm]:
    layout, leaves = config.network.image_layout, description.observations.leaves
    forms = {leaf.name: image_form(leaf, layout, description.encoding) for leaf in leaves}
    sets = {leaf.name for leaf in set_leaves(description, config)}
    return {name: form for name, form in forms.items() if form is not None and name not in sets}


def _has_channels_first(sides: tuple[int, ...], encoding: int) -> bool:
    """Boards are nearly square, and may have more planes than rows. Pictures have few channels."""
    first, middle, last = sides
    front, back = (max(a, b) / min(a, b) for a, b in ((first, middle), (middle, last)))
    squarer = (first, middle) if front <= back else (middle, last)
    if encoding > 1 and front != back and min(front, back) <= _NEARLY_SQUARE and min(squarer) >= 3:
        return back < front
    return first != middle and (middle == last or first < last)
