"""The benchmarks' arithmetic, on figures that are made up."""

import pytest

from benchmarks.harness import Run
from benchmarks.speed import Table


def test_a_rate_leaves_out_compiling_and_the_last_evaluation():
    rows = [{"step": 1000 * n, "seconds": 60 + n} for n in range(1, 11)]
    rows[0]["seconds"], rows[-1] = 0, rows[-1] | {"seconds": 99, "eval/mean_reward": 1}
    assert Run({}, rows, 100, 0).speed() == pytest.approx(1000)


def test_ratios_are_taken_within_each_round(tmp_path, capsys):
    ours, theirs = iter([10, 200, 30]), iter([5, 100, 10])
    Table(tmp_path, 3).compare("work", "s", ours.__next__, {"peer": theirs.__next__})
    assert capsys.readouterr().out == "| work | 30 s | peer 10 | 2.00 (2.00 to 3.00) |\n"
