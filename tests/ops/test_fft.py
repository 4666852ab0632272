import numpy as np
import pytest

import boxing as bx
from boxing.ir import Example
from tests.ops import checker
from tests.ops.support import BLOCKS, COLUMNS, GRID, LINE, ROWS, assert_matches_numpy, normal, plan_of
from tests.shared_job import on_ranks

fft = np.fft


def every_transform(x, norm=None):
    real = x.real
    return [
        *(f(x, n, 0, norm) for f in (fft.fft, fft.ifft, fft.irfft, fft.hfft) for n in (None, 9)),
        *(f(real, n, 1, norm) for f in (fft.rfft, fft.ihfft) for n in (None, 3)),
        *(f(x, norm=norm) for f in (fft.fft2, fft.ifft2, fft.irfft2, fft.fftn, fft.ifftn, fft.irfftn)),
        *(f(real, (4, -1, 7), (2, 0, 1), norm) for f in (fft.fftn, fft.rfftn, fft.irfftn)),
        *(f(real, axes=(0, 1, 0), norm=norm) for f in (fft.ifftn, fft.irfftn)),
        *(fft.rfft2(real, norm=norm), fft.fftn(x, axes=())),
        *(f(x, axes) for f in (fft.fftshift, fft.ifftshift) for axes in (None, 0, (0, -1))),
    ]


@pytest.mark.parametrize(
    ("dtype", "norm", "layout"),
    [
        ("complex128", None, LINE.layout(bx.S(0, [4, 0, 1]))),
        ("complex64", "ortho", BLOCKS),
        ("float32", "forward", GRID.spec(None, None, ("y", "x"))),
        ("int8", "backward", COLUMNS),
    ],
)
def test_transforms_give_numpys_values_and_dtypes(dtype, norm, layout):
    assert_matches_numpy(lambda x: every_transform(x, norm), (normal((5, 6, 4), dtype), layout))


def test_shards_larger_than_the_cache_are_done_in_chunks():
    x = normal((2, 90, 64, 66), "float32")
    assert_matches_numpy(
        lambda x: [s := fft.rfftn(x, axes=(1, 2, 3)), fft.irfft2(s), fft.ifft(s, axis=2)], (x, COLUMNS)
    )


def long_transforms(x):
    return fft.fft(x, axis=0), fft.ifft(x, axis=0, norm="ortho"), fft.rfft(x.real, axis=0), fft.irfft(x, len(x), 0)


@pytest.mark.parametrize(
    ("shape", "dtype", "layout"),
    [
        ((4096,), "complex128", LINE.layout(bx.S(0, [4000, 0, 96]))),
        ((4099,), "complex128", ROWS),
        ((4545, 2), "float32", GRID.spec(("y", "x"))),
        ((4099, 2), "complex64", GRID.layout(bx.S(1), bx.S(0))),
    ],
)
def test_long_transforms_of_any_length(shape, dtype, layout):
    assert_matches_numpy(long_transforms, (normal(shape, dtype), layout))


SLABS, PENCILS = bx.Mesh(x=64).layout(bx.S(0)), bx.Mesh(x=8, y=8).layout(bx.S(0), bx.S(1))


def kinds(plan):
    return [each.kind for each in plan.collectives]


def test_no_traffic_along_whole_dims():
    assert kinds(plan_of(lambda x: fft.irfft2(fft.rfft2(x)), ((512,) * 3, "float32", SLABS))) == []


@pytest.mark.parametrize(("layout", "count", "moving"), [(SLABS, 1, 63 / 64), (PENCILS, 2, 7 / 8)])
@pytest.mark.parametrize(("forward", "inverse"), [(fft.fftn, fft.ifftn), (fft.rfftn, fft.irfftn)])
def test_one_all_to_all_on_slabs_and_two_on_pencils_each_way(layout, count, moving, forward, inverse):
    cube = (512,) * 3, "float32", layout
    plan = plan_of(forward, cube)
    assert kinds(plan) == ["all_to_all"] * count
    assert plan.bytes_received == count * moving * 512 * 512 * (512 if forward is fft.fftn else 257) * 8
    filtered = plan_of(lambda x, y: inverse(forward(x) * forward(y)), cube, cube, out=layout)
    assert kinds(filtered) == ["all_to_all"] * 2 * count
    # The search may go from pencils by way of slabs, where a little less stays put.
    assert filtered.bytes_received <= 3 * plan.bytes_received / moving


def test_split_moves_straight_to_where_the_result_is_wanted():
    plan = plan_of(fft.fftn, ((512,) * 3, "complex64", SLABS), out=SLABS.mesh.layout(bx.S(2)))
    assert kinds(plan) == ["all_to_all"]


def test_long_transform_takes_four_steps_and_gathers_nothing():
    size = 2**30 * 8
    plan = plan_of(fft.fft, ((2**30,), "complex64", SLABS), out=SLABS)
    assert kinds(plan) == ["all_to_all"] * 3 and plan.bytes_received == 3 * size * 63 // 64
    assert plan.peak_bytes <= 6 * size / 64


@pytest.mark.parametrize("function", [fft.fft, fft.rfft, fft.irfft])
def test_long_transform_of_a_prime_length_gathers_nothing(function):
    plan = plan_of(function, ((10**9 + 7,), "float32", SLABS))
    assert plan.peak_bytes <= 0.4 * 8 * 10**9


def test_gradient_passes_through_complex_functions(monkeypatch):
    def spectral(x):
        z = fft.rfft(x)[1:3]
        smooth = np.exp(z) / (z.conj() + 3) + np.sqrt(z) * np.sign(z) + np.arccosh(z) - np.arcsinh(z) + z**3
        return abs(smooth), np.angle(z, deg=True), z.var(), np.vdot(z, smooth).imag, np.linalg.norm(np.outer(z, z))

    monkeypatch.setattr(checker, "SAMPLES", "1")
    checker.check_gradients("spectral", Example(spectral, [(7,)], ["float64"]))


def check_transforms():
    ranks = bx.world_size()
    line, grid = bx.Mesh(x=ranks).layout(bx.S(0)), bx.Mesh(x=ranks // 3, y=3).layout(bx.S(0), bx.S(1))
    for transport in "shared", "mpi":
        for layout in line, grid:
            both_ways = lambda x: [s := fft.rfftn(x), fft.irfftn(s * s), fft.fftn(x)]  # noqa: E731
            assert_matches_numpy(both_ways, (normal((5, 7, 6)), layout), transport=transport)
        assert_matches_numpy(long_transforms, (normal((4200,), "complex128"), line), transport=transport)


@pytest.mark.parametrize("ranks", [3, 6])
def test_transforms_under_mpi(ranks):
    on_ranks(ranks, check_transforms)
