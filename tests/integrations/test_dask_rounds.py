"""How a leg is cut into rounds, without a cluster."""

from collections import Counter
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from widedeep.integrations.dask.pacing import worker_rules
from widedeep.integrations.dask.rounds import Rounds
from widedeep.integrations.dask.stripes import Stripe
from widedeep.network.optimisers import Rules
from widedeep.training.course import Course
from widedeep.training.state import Position


class Sizes(list):
    """Stripes that have sizes and no rows."""

    @property
    def sizes(self):
        return [sum(stripe.sizes) for stripe in self]


@given(
    st.lists(st.lists(st.integers(0, 90), min_size=3, max_size=3).filter(any), min_size=1, max_size=4),
    st.integers(1, 4),
    st.sampled_from([0, 300, 5000]),
)
def test_an_epoch_s_rounds_hold_each_row_once(sizes, checks, steps):
    crew, stripes = SimpleNamespace(size=3, share=lambda _: None), Sizes(Stripe(range(3), own) for own in sizes)
    course = Course([stripes], [], None, None, None, batch_size=4, checks=checks, seed=0)
    rounds = Rounds(crew, None, SimpleNamespace(batch_size=4), None)
    learned = Counter(
        (place, seat, row)
        for leg in range(checks)
        for shares in rounds._cut(course, SimpleNamespace(position=Position(legs=leg, steps=steps)))
        for share in shares
        for seat, place, begin, end in share
        for row in range(begin, end)
    )
    every = [(place, seat, row) for place, own in enumerate(sizes) for seat in range(3) for row in range(own[seat])]
    assert learned == Counter(every)


def test_adagrad_s_layers_speed_up_to_the_count_of_workers():
    rates = [worker_rules(Rules(layer_rate=0.02), 4, steps).layer_rate for steps in (0, 50, 150, 10_000)]
    assert rates == pytest.approx([0.02, 0.04, 0.08, 0.08])
    assert worker_rules(Rules(), 1, 10_000) == Rules()


def test_adam_s_speed_up_by_its_root():
    assert [worker_rules(Rules(adam=True, layer_rate=1), count, 0).layer_rate for count in (1, 4, 128)] == [1, 2, 4]
