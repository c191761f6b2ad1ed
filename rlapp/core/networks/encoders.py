"""From a normalised observation of any space to features: one vector, or a map."""

import keras
import numpy as np
import tensorflow as tf

from rlapp.configs.schema import Config, NetworkSettings
from rlapp.core.networks.sets import SetEncoder, row_width, rows_in_use
from rlapp.core.networks.subnetwork import Forward, SubNetwork, chain, flattened
from rlapp.core.records import Tensors
from rlapp.errors import UsageError
from rlapp.spaces.description import MASK, EnvDescription, Leaf
from rlapp.spaces.images import ImageForm, categories_in_grids, convolved_images
from rlapp.spaces.packing import Packing
from rlapp.spaces.sets import beside_sets, picked_leaf, set_leaves
from rlapp.system.user_imports import import_user_object

_RESIDUAL_SIDE = 12  # Larger images are halved before the residual blocks.
_FEATURES_PER_CHANNEL = 8
_BRANCH_GAIN = 0.3  # Blocks start near the identity, so that many need no batch normalisation.


class Encoder:
    """Joins the features of all leaves: one-hot choices, flat quantities, convolved images.

    It adds its layers, if it needs any, to `network`.
    """

    def __init__(self, network: SubNetwork, description: EnvDescription, config: Config) -> None:
        self._description = description
        self._packing = Packing(description)
        self._users_own: keras.Layer | None = None
        self._forms: dict[str, ImageForm] = {}
        self._towers: dict[str, Forward] = {}
        self._sets: dict[str, SetEncoder] = {}
        if config.network.encoder not in ("auto", "dense"):
            self._users_own = _build_users_encoder(network, description, config.network.encoder)
            return
        self._forms = convolved_images(description, config)
        self._grids = categories_in_grids(description, config)
        self._picked, self._unread = (
            picked_leaf(description, config),
            beside_sets(description, config),
        )
        for leaf in set_leaves(description, config):
            self._sets[leaf.name] = SetEncoder(network, leaf.name, row_width(config.network))
        for name, form in self._forms.items():
            self._towers[name] = (
                _atari_tower(network, name)
                if form.large
                else _residual_tower(network, name, form, config.network, name in self._grids)
            )

    def __call__(self, observation: Tensors, raw: Tensors) -> tf.Tensor:
        """`[B, ...]` leaves to float32 `[B, F]`. Any rows that may be picked come first."""
        if self._users_own is not None:
            inputs = _users_inputs(_unpacked(observation, self._packing), self._description)
            return flattened(self._users_own(inputs))
        inputs = _inputs(observation, self._description, self._forms, self._grids)
        for name, tower in self._towers.items():
            inputs[name] = tower(inputs[name])
        picked = []
        for name, encode in self._sets.items():
            in_use = rows_in_use(raw[name])
            rows = [inputs[name] * in_use]
            is_picked = self._picked and name == self._picked.name
            if is_picked and self._is_masked_by_row():
                legal = tf.cast(raw[MASK], tf.float32)[:, : tf.shape(in_use)[1]]
                rows.append(tf.reshape(legal, tf.shape(in_use)))
                in_use = tf.maximum(in_use, rows[-1])
            embedded, inputs[name] = encode(tf.concat(rows, axis=-1), in_use)
            picked += [self._first_rows(embedded)] if is_picked else []
        rest = (flattened(x) for name, x in inputs.items() if name not in self._unread)
        return tf.concat([*picked, *rest], axis=-1)

    def _is_masked_by_row(self) -> bool:
        assert self._picked
        return self._description.has_masks and not self._picked.is_stand_in

    def _first_rows(self, embedded: tf.Tensor) -> tf.Tensor:
        """Flat. A `Sequence` may have more rows than there are actions."""
        if embedded.shape[1] is None:
            return tf.reshape(embedded, [tf.shape(embedded)[0], -1])
        return flattened(embedded[:, : self._description.mask_size])


class MapEncoder:
    """Features `[B, rows, columns, network.channels]` of the first board or image.

    A board keeps its size. The observation's other leaves are added to every cell.
    """

    def __init__(self, network: SubNetwork, description: EnvDescription, config: Config) -> None:
        self._description = description
        (self._name, form), *_ = convolved_images(description, config).items()
        self._forms, channels = {self._name: form}, config.network.channels
        self._grids = categories_in_grids(description, config)
        strides = (4, 2, 2) if form.large else (1,)
        self._stem = chain(
            *(
                network.conv(
                    f"stem{index}",
                    channels,
                    max(3, 2 * stride),
                    stride,
                    activation=None if index == len(strides) - 1 else "relu",
                )
                for index, stride in enumerate(strides)
            )
        )
        has_others = len(Packing(description).leaves) > 1
        self._others = network.dense("others", channels, gain=0.5) if has_others else None
        self._blocks = network.residual_blocks("block", gain=_BRANCH_GAIN)

    def __call__(self, observation: Tensors) -> tf.Tensor:
        inputs = _inputs(observation, self._description, self._forms, self._grids)
        # A plane of ones tells an empty cell from the padding beyond the edge.
        planes = inputs.pop(self._name)
        x = self._stem(tf.concat([planes, tf.ones_like(planes[..., :1])], -1))
        if self._others:
            x += self._others(tf.concat([*map(flattened, inputs.values())], -1))[:, None, None]
        return self._blocks(tf.nn.relu(x))


def _inputs(
    observation: Tensors,
    description: EnvDescription,
    forms: dict[str, ImageForm],
    grids: dict[str, int],
) -> Tensors:
    padded, leaves = description.encoding == 1, Packing(description).leaves
    floats = {leaf.name: _as_floats(observation[leaf.name], leaf, padded) for leaf in leaves}
    for name, count in grids.items():  # A new last axis, which joins the channels.
        one_hots = tf.one_hot(tf.cast(observation[name], tf.int32), count)
        floats[name] = tf.concat([floats[name][..., None], one_hots], axis=-1)
    # Axes move after the cast, as oneDNN transposes floats faster than TensorFlow does bytes.
    return floats | {name: _channels_last(floats[name], form) for name, form in forms.items()}


def _as_floats(x: tf.Tensor, leaf: Leaf, padded: bool) -> tf.Tensor:
    """If `padded`, every one-hot of the leaf is as wide as its widest."""
    if x.dtype == tf.uint8:
        return tf.cast(x, tf.float32) * (1.0 / max(float(leaf.bounds[1].max()), 1.0))
    if x.dtype == tf.int64:
        assert leaf.choices is not None
        index = tf.reshape(x, [-1, leaf.size]) - leaf.bounds[0].reshape(-1)
        index, widest = tf.cast(index, tf.int32), int(leaf.choices.max())
        if padded or (leaf.choices == widest).all():
            return flattened(tf.one_hot(index, widest))
        element = np.repeat(np.arange(leaf.size), leaf.choices)
        choice = np.concatenate([np.arange(count, dtype=np.int32) for count in leaf.choices])
        return tf.cast(tf.gather(index, element, axis=1) == choice, tf.float32)
    return x


def _channels_last(x: tf.Tensor, form: ImageForm) -> tf.Tensor:
    spatial = [form.row_axis + 1, form.row_axis + 2]
    channels = [axis for axis in range(1, x.shape.rank) if axis not in spatial]
    depth = int(np.prod([x.shape[axis] for axis in channels]))
    return tf.reshape(
        tf.transpose(x, [0, *spatial, *channels]), [-1, form.rows, form.columns, depth]
    )


def _atari_tower(network: SubNetwork, name: str) -> Forward:
    """The network of Mnih et al. (2015)."""
    shapes = [(32, 8, 4), (64, 4, 2), (64, 3, 1)]  # filters, size, stride
    convs = [
        network.conv(f"{name}/conv{index}", *shape, "valid", "relu")
        for index, shape in enumerate(shapes)
    ]
    return chain(*convs, flattened, network.dense(f"{name}/dense", 512, "relu"))


def _residual_tower(
    network: SubNetwork, name: str, form: ImageForm, settings: NetworkSettings, is_grid: bool
) -> Forward:
    # A grid has many planes, so each cell is first embedded by itself.
    steps = [network.conv(f"{name}/stem", settings.channels, 1 if is_grid else 3)]
    side = max(form.rows, form.columns)
    while side > _RESIDUAL_SIDE:
        steps.append(network.conv(f"{name}/halve{len(steps)}", settings.channels, 3, stride=2))
        side = (side + 1) // 2
    blocks = network.residual_blocks(f"{name}/block")
    features = network.dense(f"{name}/dense", _FEATURES_PER_CHANNEL * settings.channels, "relu")
    return chain(*steps, blocks, flattened, features)


def _unpacked(observation: Tensors, packing: Packing) -> Tensors:
    leaves = dict(observation)
    for name, members in packing.members.items():
        columns = tf.split(leaves.pop(name), [leaf.size for leaf in members], axis=1)
        for leaf, part in zip(members, columns, strict=True):
            leaves[leaf.name] = tf.reshape(part, [-1, *leaf.shape])
    return leaves


def _users_inputs(observation: Tensors, description: EnvDescription) -> Tensors | tf.Tensor:
    """Each one-hot is as wide as its leaf's widest, a shape on which the user's code may count."""
    leaves = description.seen_leaves
    inputs = {leaf.name: _as_floats(observation[leaf.name], leaf, padded=True) for leaf in leaves}
    return inputs.get("observation", inputs)


def _build_users_encoder(
    network: SubNetwork, description: EnvDescription, reference: str
) -> keras.Layer:
    """Calls `module:function` with the observation space, and builds the layer it returns."""
    function = import_user_object(reference, keras.Layer)
    fields = description.observation_fields
    blank = {name: tf.zeros([1, *shape], dtype) for name, (shape, dtype) in fields.items()}
    example = _users_inputs(blank, description)
    keras.utils.set_random_seed(network.seed("custom"))  # Its initializers are not ours to seed.
    try:
        layer = function(description.observation_space)
        if not isinstance(layer, keras.Layer):
            raise TypeError(f"it returned {type(layer).__name__}")
        flattened(layer(example))
    except Exception as error:
        shapes = tf.nest.map_structure(lambda x: (None, *x.shape[1:]), example)
        raise UsageError(
            f"network.encoder = {reference!r} failed: {type(error).__name__}: {error}\n"
            "It must take the observation space and return a Keras layer or model that maps "
            f"float32 inputs of shape {shapes} to one tensor of features."
        ) from error
    return network.add("custom", layer)
