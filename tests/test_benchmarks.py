"""The benchmarks' way of timing, checked on a clock that only the runs move."""

from types import SimpleNamespace

import pytest

from benchmarks import speed


def test_a_rate_leaves_out_start_up_and_what_only_a_first_run_pays(monkeypatch):
    runs = []

    def now():
        install = 60 if runs else 0
        return install + sum(5 + steps / 1000 for steps in runs)

    monkeypatch.setattr(speed, "time", SimpleNamespace(perf_counter=now))
    measure = speed.rate(runs.append, short=100, long=2100)
    assert [measure(), measure()] == pytest.approx([1000, 1000])
