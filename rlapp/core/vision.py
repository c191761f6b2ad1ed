"""Which observations are images or boards. Needs no TensorFlow."""

from typing import NamedTuple

from gymnasium import spaces

from rlapp.configs.schema import Config
from rlapp.core.spaces import EnvDescription, Leaf

_LARGE_SIDE = 36  # The least that the Atari network's strides can take.


class ImageForm(NamedTuple):
    """Where a leaf keeps its rows and columns. All its other axes are channels."""

    row_axis: int
    rows: int
    columns: int

    @property
    def large(self) -> bool:
        return min(self.rows, self.columns) >= _LARGE_SIDE


def image_form(leaf: Leaf) -> ImageForm | None:
    """Reads `[H, W]` bytes, `[H, W, C]`, `[C, H, W]` and stacks of those as images."""
    shape = leaf.shape
    if not isinstance(leaf.space, spaces.Box | spaces.MultiBinary) or not 2 <= len(shape) <= 4:
        return None
    if len(shape) == 2:
        is_picture = leaf.observation_dtype == "uint8" and min(shape) >= 5
        return ImageForm(0, *shape) if is_picture else None
    first, rows, last = shape[-3:]
    channels_first = first != rows and (rows == last or first < last)
    row_axis = len(shape) - (2 if channels_first else 3)
    form = ImageForm(row_axis, *shape[row_axis : row_axis + 2])
    return form if min(form.rows, form.columns) >= 3 else None


def convolved_images(description: EnvDescription, config: Config) -> dict[str, ImageForm]:
    """The leaves that the built-in encoder convolves, or that a user's own probably does."""
    if config.network.encoder == "dense":
        return {}
    forms = {leaf.name: image_form(leaf) for leaf in description.observations.leaves}
    return {name: form for name, form in forms.items() if form is not None}
