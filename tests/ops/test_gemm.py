import numpy as np

from boxing.ops.linalg.gemm import bind_contraction


def strided(rng, shape):
    """Random values, with the dims permuted, stepped, reversed or broadcast in memory."""
    order, steps = rng.permutation(len(shape)), rng.choice([1, 1, 1, 2, -1], len(shape))
    base = rng.normal(size=[shape[dim] * abs(steps[dim]) for dim in order]).transpose(np.argsort(order))
    view = base[(*(slice(None, None, step) for step in steps), ...)]
    return np.broadcast_to(view[:1], shape) if shape and rng.random() < 0.1 else view


def test_any_labels_and_strides_give_einsums_answer():
    rng = np.random.default_rng(0)
    for _ in range(500):
        lengths = dict(zip("abcde", rng.choice([1, 2, 3, 33], 5, p=[0.15, 0.35, 0.35, 0.15])))
        absent = {label: rng.integers(4) for label in "abcde"[: rng.integers(6)]}
        labels = ["".join(label for label in rng.permutation(list(absent)) if absent[label] != i) for i in range(3)]
        a, b = (strided(rng, [lengths[label] for label in each]) for each in labels[:2])
        out = np.full([lengths[label] for label in labels[2]], np.nan)
        bind_contraction(labels, a, b, out)()
        np.testing.assert_allclose(out, np.einsum("{},{}->{}".format(*labels), a, b), atol=1e-9)


def test_batch_times_a_transposed_matrix_is_one_gemm_on_views():
    x, w, out = np.ones((4, 5, 6)), np.ones((7, 6)), np.empty((4, 5, 7))
    call = bind_contraction(("bsk", "kn", "bsn"), x, w.T, out)
    assert call.func is np.matmul
    assert [each.shape for each in call.args] == [(20, 6), (6, 7), (20, 7)]
    assert all(map(np.shares_memory, call.args, (x, w, out)))


def test_weight_gradient_is_one_gemm_on_views():
    call = bind_contraction(("bsk", "bsn", "kn"), np.ones((4, 5, 6)), np.ones((4, 5, 7)), np.empty((6, 7)))
    assert (call.func, [each.shape for each in call.args]) == (np.matmul, [(6, 20), (20, 7), (6, 7)])


def test_attention_scores_need_no_copy_of_their_heads():
    q = np.ones((2, 8, 3, 4))
    assert bind_contraction(("bqhd", "bkhd", "bhqk"), q, q.copy(), np.empty((2, 3, 8, 8))).func is np.matmul
