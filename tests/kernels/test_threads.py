import time

import pytest

from widedeep.kernels.threads import cores, map_ahead, together


@pytest.mark.parametrize("count", [1, 2, 50])
def test_together_does_each_part_once(count):
    done = []
    together(done.append, count)
    assert sorted(done) == list(range(count))


def test_together_inside_the_pool_does_not_wait_for_a_free_thread():
    done = []
    list(map_ahead(lambda outer: together(lambda inner: done.append((outer, inner)), 5), range(20), cores()))
    assert len(set(done)) == len(done) == 100


@pytest.mark.parametrize("failing", [0, 1, 3])
def test_together_raises_only_once_no_part_is_running(failing):
    running = set()

    def work(part):
        running.add(part)
        time.sleep(0.002 if part == failing else 0.02)
        running.remove(part)
        if part == failing:
            raise KeyError(part)

    with pytest.raises(KeyError):
        together(work, 4)
    assert not running


def test_map_ahead_keeps_order_and_reads_only_a_little_ahead():
    items = iter(range(30))
    results = map_ahead(lambda item: time.sleep(item % 3 / 1000) or -item, items, 2)
    assert [next(results) for _ in range(20)] == [-item for item in range(20)]
    assert next(items) <= 22


def test_map_ahead_raises_what_the_work_raised():
    with pytest.raises(ZeroDivisionError):
        list(map_ahead(lambda item: 1 / item, [2, 1, 0, 3], 2))
