import numpy as np

from rlapp.core.metrics.info_numbers import MOST_KEYS, InfoTotals


def totals_of(*episodes):
    totals = InfoTotals()
    for infos in episodes:
        sums = {}
        for info in infos:
            totals.add_step(info, sums)
        totals.end_episode(sums)
    return totals


def test_a_key_that_comes_only_at_times():
    means = totals_of([{"fee": 3}, {}, {"fee": 1}], [{}, {}]).means()
    assert means == {"info/fee": 2, "info_sum/fee": 2, "info_last/fee": 1}


def test_every_form_of_number_and_nothing_else():
    numbers = {"a": True, "b": np.int8(1), "c": np.array(1.0), 4: 1, "e": {"f": {"g": 1}}}
    others = {"h": "1", "i": None, "j": [1], "k": np.ones(2), "l": 1j, "m": 10**400, "n\n": 1}
    means = totals_of([numbers | others]).means()
    assert {tag: x for tag, x in means.items() if tag.startswith("info/")} == {
        f"info/{key}": 1 for key in ("a", "b", "c", "4", "e.f.g")
    }


def test_keys_are_bounded_and_a_loop_ends():
    totals = totals_of([{"kept": 1, f"order{n}": n} for n in range(1000)])
    assert (len(totals.sums), totals.overflowed) == (MOST_KEYS, True)
    assert totals.means()["info_sum/kept"] == 1000
    loop = {"x": 1}
    loop["self"] = loop
    assert len(totals_of([loop]).sums) == 4
