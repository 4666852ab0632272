"""A type of view remembers the slices that were taken of it."""

import numpy as np
import pytest

from boxing.ir import Spec
from boxing.recording.views import base_type, subscripted

X = np.arange(42.0).reshape(7, 6)
WHOLE = base_type(Spec(X.shape, X.dtype))


def test_the_same_slices_of_views_with_other_starts_are_numpys_each_time():
    for _ in range(2):
        for outer in np.s_[:5], np.s_[2:], np.s_[1:6], np.s_[6:1:-1]:
            for inner in np.s_[1:-1, ::2], np.s_[-9:9, 4:1:-1], np.s_[3:3], np.s_[1:, None, :2], np.s_[:, ..., 1:]:
                kind, starts = subscripted(*subscripted(WHOLE, (), outer), inner)
                np.testing.assert_array_equal(kind.get(X, starts), X[outer][inner], strict=True)


@pytest.mark.parametrize("index", [np.s_[1.0:3, :], np.s_[1:3:0, :], np.s_[1:3, :, :]])
def test_a_malformed_subscript_is_not_taken_for_a_known_one(index):
    assert subscripted(WHOLE, (), np.s_[1:3, :]) is not None
    assert subscripted(WHOLE, (), index) is None
