"""`rlapp dataset`, read back with Minari itself."""

import json

import minari
import numpy as np
import pyarrow as pa
import pytest
from click.testing import CliRunner
from gymnasium import spaces
from pyarrow import csv, parquet

from rlapp.cli.main import main

TABLE = """\
day,a,b,power,mode,reward,done
mo,1,10,0.5,off,1,0
mo,2,20,1.5,Heat,2,0
tu,3,30,-1,cool,3,1
tu,4,40,0,off,4,0
mo,5,50,1,off,5,0
"""
COLUMNS = ["--observation", "b,a", "--action", "power", "--reward", "reward", "--episode", "day"]


@pytest.fixture
def convert(tmp_path):
    def run(content, *more, name="log.csv"):
        if content is not None:
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        output = ["--output", str(tmp_path / "out"), "--json"]
        result = CliRunner().invoke(main, ["dataset", str(tmp_path / name), *output, *more])
        if result.exit_code:
            assert [x.name for x in tmp_path.iterdir()] == [name]
            return " ".join(result.output.split())
        return json.loads(result.stdout), minari.MinariDataset(tmp_path / "out" / "data")

    return run


def assert_is_the_table(data):
    assert [x.rewards.tolist() for x in data] == [[1, 2], [3, 4], [5]]
    assert data[1].observations[:2].tolist() == [[30, 3], [40, 4]]
    assert data[1].actions.tolist() == [[-1], [0]]
    assert data[1].truncations.tolist() == [False, True] and not data[1].terminations.any()
    assert data.action_space == spaces.Box(-1, 1.5, (1,))


@pytest.mark.parametrize(
    "content",
    [
        TABLE,
        "\ufeff" + TABLE.replace("\n", "\r\n") + ",,,,,,\r\n\r\n",
        TABLE.upper().replace("\nTU", "\n  \nTU"),
        TABLE.replace(",", ", ").replace("\n", "\r").rstrip(),
        "\n".join(",".join(f'"{x}"' for x in line.split(",")) for line in TABLE.splitlines()),
    ],
    ids=["clean", "excel", "upper", "typed", "quoted"],
)
def test_a_table_as_people_save_it(convert, content):
    said, data = convert(content, *COLUMNS)
    assert (said["rows"], said["episodes"], said["mean_return"]) == (5, 3, 5)
    assert_is_the_table(data)


def test_parquet(convert, tmp_path):
    (tmp_path / "log.csv").write_text(TABLE)
    parquet.write_table(csv.read_csv(tmp_path / "log.csv"), tmp_path / "log.parquet")
    assert_is_the_table(convert(None, *COLUMNS, name="log.parquet")[1])


def test_choices_and_terminations(convert):
    more = ["--action", "mode", "--discrete", "mode", "--terminated", "done"]
    said, data = convert(TABLE, "--observation", "a", "--reward", "reward", *more)
    assert said["choices"] == {"mode": ["cool", "Heat", "off"]}
    assert [x.actions.tolist() for x in data] == [[2, 1, 0], [2, 2]]
    np.testing.assert_array_equal(data[0].terminations, [0, 0, 1])


CHOICE = ["--observation=a", "--action=u", "--discrete=u", "--reward=a"]


def test_a_text_among_numbered_choices_is_refused(convert):
    rows = "".join(f"0,{u}\n" for u in [0, 5, 10, 100] * 5)
    assert "row 22, column `u`, 'n/a' is no number" in convert(f"a,u\n{rows}0,n/a", *CHOICE)


@pytest.mark.parametrize("kind", [pa.decimal128(5, 1), pa.float16(), pa.string()])
def test_choices_that_are_numbers_go_by_size(convert, tmp_path, kind):
    table = pa.table({"a": [0] * 3, "u": pa.array([100, 2.5, 10]).cast(kind)})
    parquet.write_table(table, tmp_path / "log.parquet")
    said, data = convert(None, *CHOICE, name="log.parquet")
    assert said["choices"] == {"u": [2.5, 10, 100]} and data[0].actions.tolist() == [2, 0, 1]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (TABLE.replace("3,30", "3,"), "row 4, column `b`, the cell is empty"),
        (TABLE.replace("1.5", "n/a"), "row 3, column `power`, 'n/a' is no number"),
        (TABLE.replace("1.5", "inf"), "row 3, column `power`, inf is no finite"),
        (TABLE.replace("1.5", '"1,5"'), "row 3, column `power`, '1,5' is no number"),
        (TABLE.replace("power", "powr"), "Did you mean `powr`"),
        (TABLE + "Total,15,150,2,,15,1\n", "Row 7 is a total"),
        ("My log,,,,,,\n" + TABLE, "title above"),
        (TABLE.replace(",", ";"), "with commas between"),
        (TABLE.encode("utf-16"), "CSV UTF-8"),
        (TABLE.splitlines()[0] + "\n", "no rows"),
    ],
)
def test_a_fault_is_refused_with_its_place(convert, content, cause):
    assert cause in convert(content, *COLUMNS)
