import codecs

import pytest

from rlapp.configs.documents import MAX_BYTES, parse_assignments
from rlapp.configs.loader import resolve
from rlapp.errors import UsageError

CLEAN = '# Café\nenv = "Any-v0"\nagent = "ppo"\nsteps = 100000\n[ppo]\nlearning_rate = 0.002\n'


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        codecs.BOM_UTF16_BE + CLEAN.encode("utf-16-be"),
        CLEAN.encode("utf-16-le"),
        CLEAN.encode("utf-32"),
        CLEAN.encode("utf-32-be"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("100000", '"100K"'),
        CLEAN.replace("100000", "100k  # enough"),
        CLEAN.replace("100000", "1e5"),
        CLEAN.replace("0.002", '"2e-3"'),
        CLEAN.replace("ppo", "PPO"),
        CLEAN.replace(" ", "\xa0"),
        f"```toml\n{CLEAN}```\n",
        CLEAN.replace("[ppo]\nlearning_rate", '"ppo.learning_rate"'),
    ],
    ids=lambda content: "",
)
def test_files_as_people_save_them(content, write):
    config = resolve(write(content))
    assert (config.agent, config.steps, config.ppo.learning_rate) == ("ppo", 100_000, 0.002)
    assert config == resolve(write(CLEAN))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.yaml", "env: Any-v0", "is YAML, but configs are TOML.*--print-config"),
        ("a.toml", "# mine\nenv: Any-v0", "like YAML, but configs are TOML.*--print-config"),
        ("a.toml", '{"env": "Any-v0"}', "like JSON"),
        ("a.toml", "seed = 1\nenv = Any-v0", '(?s)line 2.*"quotes"'),
        ("a.toml", "compiled_env = False", "lower case"),
        ("a.toml", "seed = 1\nseed = 2\n", "once"),
        ("a.toml", "seed = 1\nSeed = 2\n", "twice"),
        ("a.toml", 'env = "Caf\xe9"'.encode("latin-1"), "Save the file as UTF-8"),
        ("a.toml", "", "env is missing"),
        ("a.toml", 'env_id = "Any-v0"', r"Did you mean env\?"),
        ("a.toml", 'env = "A-v0"\n[for.a3c]\nseed = 1', r"\[for.ppo\]"),
        ("a.toml", 'env = "A-v0"\n[for.muzero]\nlr = 1', "muzero.learning_rate"),
        ("a.toml", 'env = "A-v0"\nenv_kwargs.day = 2020-01-01', "holds a date"),
        ("a.toml", "#" * (MAX_BYTES + 1), "256 KiB"),
        ("a.toml", "a" + ".a" * 100_000 + " = 1", "16 levels"),
        ("a.toml", "a = " + "[" * 100_000, "16 levels"),
        ("a.toml", "a = " + "[" * 20 + "]" * 20, "16 levels"),
        ("a.toml", "seed = " + "9" * 5000, "not valid TOML"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_files_get_their_cause(name, content, message, write):
    with pytest.raises(UsageError, match=message):
        resolve(str(write(content, name)))


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(UsageError, match=r"no config file .*gone\.toml"):
        resolve(str(tmp_path / "gone.toml"))


def test_dots_in_text_are_no_nesting(write):
    row = "." * 40
    path = write(f'env = "A-v0"  # {row}\nenv_kwargs.map = ["{row}", \'{row}\', """\n{row}"""]')
    assert resolve(path).env_kwargs["map"] == [row] * 3


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("3e-4", 3e-4),
        (".5", 0.5),
        ("7", 7),
        ('"7"', "7"),
        ("true", True),
        ("False", False),
        ("None", None),
        ("8x8", "8x8"),
        ("a=b", "a=b"),
        ("1#2", "1#2"),
        ("2020-01-01", "2020-01-01"),
        ("../" * 12, "../" * 12),
        ("[1, 2]", [1, 2]),
        ("(0.5, 2.5)", (0.5, 2.5)),
        ("{'on': True}", {"on": True}),
        ("", ""),
    ],
)
def test_flag_values(text, value):
    parsed = parse_assignments([f"key = {text}"])["key"]
    assert (parsed, type(parsed)) == (value, type(value))


@pytest.mark.parametrize("text", ["ppo.epochs", "=3"])
def test_a_flag_needs_a_key_and_a_value(text):
    with pytest.raises(UsageError, match="KEY=VALUE"):
        parse_assignments([text])
