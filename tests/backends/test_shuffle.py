from collections import Counter

import numpy as np
from scipy import stats

from graphdl.backends import get_backend


def shuffled(name, count, seed, epoch):
    rows = np.empty(count, np.int64)
    get_backend(name).shuffle(np.arange(count), rows, seed, epoch)
    return tuple(rows.tolist())


def test_the_back_ends_shuffle_alike():
    for count in (0, 1, 2, 7, 1000):
        assert shuffled("native", count, 3, 5) == shuffled("numpy", count, 3, 5)
        assert sorted(shuffled("native", count, 3, 5)) == list(range(count))


def test_every_order_is_as_likely():
    counts = Counter(shuffled("native", 4, 0, epoch) for epoch in range(4800))
    assert len(counts) == 24
    assert stats.chisquare(list(counts.values())).pvalue > 0.001
