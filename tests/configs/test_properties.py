"""Whatever comes in, out comes a config that survives being stored, or a message."""

import contextlib
import json

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from rlapp.agents import BUILT_IN
from rlapp.configs.agent_lookup import config_class
from rlapp.configs.documents import parse_assignments
from rlapp.configs.keys import schema_fields
from rlapp.configs.loader import config_from_dict, read_config, resolve, to_toml
from rlapp.errors import UsageError

seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=100,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
keys = st.sampled_from([key for key, _ in schema_fields(config_class("ppo"))])
words = st.text("ab.'\"\\#= é", max_size=6)
storable = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**63)
    | st.floats(allow_nan=False, allow_infinity=False)
    | words
    | st.sampled_from(["None", "none", "auto", "a\r\nb", "\0"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=3),
    max_leaves=5,
)


def assert_survives_storage(config, write):
    path = write(to_toml(config))
    assert resolve(path) == read_config(path) == config
    assert config_from_dict(json.loads(config.model_dump_json())) == config


@seeded
@given(st.sampled_from(list(BUILT_IN)), st.dictionaries(words, storable, max_size=3), st.booleans())
def test_arguments_survive_storage(lake, write, agent, arguments, explicit_steps):
    overrides = {"agent": agent, "env_kwargs": arguments}
    overrides["wrappers"] = [{"name": "Some", "kwargs": arguments}]
    overrides |= {"steps": 5} if explicit_steps else {}
    assert_survives_storage(resolve("lake", overrides=overrides), write)


@seeded
@given(keys, storable | st.floats() | st.integers(0, 9) | st.floats(0, 1))
def test_any_value_is_kept_or_refused(lake, write, key, value):
    try:
        config = resolve("lake", overrides={key: value})
    except UsageError as error:
        assert key.split(".")[0] in str(error)
    else:
        assert_survives_storage(config, write)


@seeded
@given(st.data())
def test_a_damaged_file_is_read_or_refused(lake, write, data):
    clean = to_toml(resolve("lake")).encode()
    start = data.draw(st.integers(0, len(clean)))
    path = write(clean[:start] + data.draw(st.binary(max_size=4)) + clean[start + 2 :])
    with contextlib.suppress(UsageError):
        assert_survives_storage(resolve(path), write)


@seeded
@given(st.integers(1, 10**9))
def test_every_spelling_of_a_count_agrees(lake, count):
    thousands = f"{count // 1000}.{count % 1000:03}"
    for text in (str(count), f"{count:_}", f"{thousands}k", f"{thousands}e3", f'"{count}"'):
        assert resolve("lake", overrides=parse_assignments([f"steps={text}"])).steps == count
