import hashlib
import json
import math
import shutil

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from rlapp.configs.loader import with_overrides
from rlapp.errors import CheckpointError, UsageError
from rlapp.runs.storage import manifest
from rlapp.runs.storage.checkpoints import open_checkpoint, weights_sha256, write_checkpoint
from rlapp.spaces.description import EnvDescription
from tests.runs.storage.samples import (
    CONFIG,
    DESCRIPTION,
    files_limited_to,
    flip_byte,
    names,
    snapshot,
)

FILES = ["manifest.json", "training.safetensors", "weights.safetensors"]
SHAPES = arrays.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=3)
DTYPES = st.sampled_from(["bool", "uint8", "int32", "int64", "float16", "float32", "float64"])
KEYS = st.text("abz/é ", min_size=1, max_size=4)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=6,
)


@st.composite
def leaf_spaces(draw):
    shape = draw(arrays.array_shapes(min_dims=0, max_dims=3, max_side=3))
    counts = draw(arrays.arrays(np.int64, shape or (1,), elements=st.integers(1, 4)))
    dtype = draw(st.sampled_from([np.float32, np.float64]))
    edges = st.sampled_from([0.1, 3.0, float(np.finfo(np.float32).max), math.inf])
    low, high = (draw(arrays.arrays(np.float64, shape, elements=edges)) for _ in range(2))
    return draw(
        st.sampled_from(
            [
                spaces.Box(np.asarray(-low, dtype), np.asarray(high, dtype), shape, dtype),
                spaces.Box(0, 255, shape, np.uint8),
                spaces.Box(0, 1, shape, np.bool_),
                spaces.Box(-np.inf, np.inf, shape, np.int64),
                spaces.Discrete(4, start=-2),
                spaces.MultiDiscrete(counts, np.int32, start=-counts),
                spaces.MultiBinary(counts.shape),
                spaces.MultiBinary(3),
            ]
        )
    )


SPACES = st.recursive(
    leaf_spaces(),
    lambda inner: (
        st.lists(inner, min_size=1, max_size=2).map(spaces.Tuple)
        | st.lists(inner, min_size=1, max_size=2).map(spaces.OneOf)
        | st.dictionaries(KEYS | st.integers(0, 3), inner, min_size=1, max_size=3).map(
            lambda entries: spaces.Dict(list(entries.items()))
        )
    ),
    max_leaves=3,
)


@pytest.fixture
def path(tmp_path):
    write_checkpoint(tmp_path / "saved", snapshot())
    return tmp_path / "saved"


def rewrite_manifest(path, **changes):
    """Changes fields and seals them again, by the rule that docs/runs.md gives."""
    fields = json.loads((path / "manifest.json").read_text()) | changes
    del fields["manifest_sha256"]
    text = json.dumps(fields, sort_keys=True, separators=(",", ":"))
    fields["manifest_sha256"] = hashlib.sha256(text.encode()).hexdigest()
    (path / "manifest.json").write_text(json.dumps(fields))


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(
    training=st.dictionaries(KEYS, arrays.arrays(DTYPES, SHAPES), max_size=4),
    description=st.builds(EnvDescription, SPACES, SPACES, st.booleans(), st.integers(1, 2)),
    progress=st.dictionaries(KEYS, JSON, max_size=3),
    score=st.none() | st.floats(allow_nan=False),
)
def test_round_trip(tmp_path_factory, training, description, progress, score):
    training = {name: array.T for name, array in training.items()}  # Not contiguous.
    path = tmp_path_factory.getbasetemp() / "round-trip"
    fields = {"training": training, "description": description, "progress": progress}
    write_checkpoint(path, snapshot(7, score, **fields))

    json.loads((path / "manifest.json").read_text(), parse_constant=pytest.fail)
    checkpoint = open_checkpoint(path)
    assert (checkpoint.steps, checkpoint.score, checkpoint.progress) == (7, score, progress)
    assert checkpoint.description == description
    assert repr(checkpoint.description) == repr(description)  # Also the order of keys.
    checkpoint.require_spaces(description)
    loaded = checkpoint.training()
    assert loaded.keys() == training.keys()
    for name, array in training.items():
        np.testing.assert_array_equal(loaded[name], array, strict=True)


def test_the_config_survives(tmp_path):
    kwargs = {"map": ["é", 1, 1.0], "inner": {"on": True}, "nothing": None}
    config = with_overrides(CONFIG, {"env_kwargs": kwargs, "ppo.epochs": 3})
    write_checkpoint(tmp_path / "c", snapshot(config=config))
    assert open_checkpoint(tmp_path / "c").config == config
    assert config.env_kwargs == kwargs


def test_uniform_bounds_take_no_room(tmp_path):
    high = np.broadcast_to(np.float32([1, 2, np.inf]), (210, 160, 3))
    description = EnvDescription(spaces.Box(-high, high), spaces.Discrete(2))
    write_checkpoint(tmp_path / "c", snapshot(description=description))
    stored = json.loads((tmp_path / "c/manifest.json").read_text())
    del stored["sources"]  # All the test files that this process has imported.
    assert len(json.dumps(stored, indent=2)) < 10_000
    assert open_checkpoint(tmp_path / "c").description == description


def test_hash_covers_the_networks_and_nothing_else():
    a, b = np.arange(6, dtype=np.float32), np.ones(2, np.float32)
    reference = weights_sha256({"networks/a": a, "networks/b": b})
    assert weights_sha256({"networks/b": b, "networks/a": a, "normalizer/mean": b}) == reference
    for other in (a + 1, a.reshape(2, 3), a.view(np.int32)):
        assert weights_sha256({"networks/a": other, "networks/b": b}) != reference
    expected = hashlib.sha256(b'["networks/b", "float32", [2]]' + b"\x00\x00\x80\x3f" * 2)
    assert weights_sha256({"networks/b": b}) == expected.hexdigest()


@pytest.mark.parametrize("name", FILES)
def test_flipped_bytes_are_found(path, name):
    for position in range(0, (path / name).stat().st_size, 7):
        flip_byte(path / name, position)
        with pytest.raises(CheckpointError):
            checkpoint = open_checkpoint(path)
            checkpoint.weights(), checkpoint.training()
        flip_byte(path / name, position)
    open_checkpoint(path).verify()


@pytest.mark.parametrize("name", FILES)
def test_a_missing_file_is_named(path, name):
    (path / name).unlink()
    with pytest.raises(CheckpointError, match=f"{name} is missing"):
        open_checkpoint(path).verify()


def test_converted_line_endings_are_no_damage(path):
    file = path / "manifest.json"
    file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
    assert open_checkpoint(path).config == CONFIG


@pytest.mark.parametrize(
    ("content", "message"),
    [
        pytest.param(b"", "not valid JSON", id="empty"),
        pytest.param(b"[1]", "does not name rlapp", id="list"),
        pytest.param(b'{"name": "x", "format_version": 1}', "does not name rlapp", id="foreign"),
        pytest.param(b"[" * 200 + b"]" * 200, "nested over 100", id="deep"),
        pytest.param(b"[" * 100_000, "nested over 100", id="deeper than Python's stack"),
        pytest.param(b" " * (manifest.MOST_BYTES + 1), "over 16 MiB", id="large"),
        pytest.param(
            b'{"format": "rlapp-checkpoint", "format_version": 99}', "Upgrade", id="newer"
        ),
    ],
)
def test_unusable_manifests(path, content, message):
    (path / "manifest.json").write_bytes(content)
    with pytest.raises(CheckpointError, match=message):
        open_checkpoint(path)


def test_a_manifest_cannot_name_a_file_elsewhere(path):
    shutil.move(path / "weights.safetensors", path.parent)
    checksums = json.loads((path / "manifest.json").read_text())["checksums"]
    checksums["../weights.safetensors"] = checksums["weights.safetensors"]
    rewrite_manifest(path, checksums=checksums)
    with pytest.raises(CheckpointError, match=r"weights\.safetensors is missing"):
        open_checkpoint(path).weights()


def test_a_manifest_cannot_ask_for_a_huge_space(path):
    box = {"type": "Box", "shape": [10**6, 10**6], "dtype": "float32", "low": 0, "high": 1}
    rewrite_manifest(path, spaces={"observation": box, "action": box})
    with pytest.raises(CheckpointError, match="elements"):
        _ = open_checkpoint(path).description


def test_settings_from_a_later_release_point_to_an_upgrade(path):
    rewrite_manifest(path, config={"env": "X-v0", "telepathy": 1}, versions={"rlapp": "9.0"})
    with pytest.raises(CheckpointError, match=r"written by rlapp 9\.0: upgrade"):
        _ = open_checkpoint(path).config


def test_wrong_paths(path):
    with pytest.raises(UsageError, match="no checkpoint"):
        open_checkpoint(path / "nowhere")
    with pytest.raises(CheckpointError, match="is a folder"):
        open_checkpoint(path / "weights.safetensors")


def test_other_spaces_are_named_beside_the_checkpoints(path):
    other = EnvDescription(DESCRIPTION.observation_space, spaces.Discrete(3))
    with pytest.raises(CheckpointError, match=r"(?s)Discrete\(2\).*Discrete\(3\)"):
        open_checkpoint(path).require_spaces(other)


def test_the_order_of_keys_is_part_of_a_space(tmp_path):
    entries = [("b", spaces.Discrete(2)), ("a", spaces.Discrete(2))]
    saved, swapped = (
        EnvDescription(spaces.Dict(order), spaces.Discrete(2)) for order in (entries, entries[::-1])
    )
    write_checkpoint(tmp_path / "c", snapshot(description=saved))
    with pytest.raises(CheckpointError, match="other spaces"):
        open_checkpoint(tmp_path / "c").require_spaces(swapped)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_non_finite_weights_are_never_saved(path, bad):
    with pytest.raises(CheckpointError, match="networks/a"):
        write_checkpoint(path, snapshot(weights={"networks/a": np.float32([1, bad])}))
    open_checkpoint(path).verify()


@pytest.mark.parametrize("room", [50, 1000], ids=["in the arrays", "in the manifest"])
def test_a_full_disk_keeps_the_old_checkpoint_and_leaves_nothing(path, room):
    with files_limited_to(room), pytest.raises(CheckpointError, match="free space"):
        write_checkpoint(path, snapshot(fill=2))
    assert names(path.parent) == ["saved"]
    assert names(path) == FILES
    assert open_checkpoint(path).training()["replay"][0] == 1


def test_a_folder_of_other_files_is_not_replaced(tmp_path):
    (tmp_path / "thesis.tex").touch()
    with pytest.raises(CheckpointError, match="not a checkpoint"):
        write_checkpoint(tmp_path, snapshot())
    assert names(tmp_path) == ["thesis.tex"]


def test_all_files_are_as_readable_as_the_manifest(path):
    assert len({(path / name).stat().st_mode for name in FILES}) == 1
