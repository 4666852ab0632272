import fcntl
import json
import os
import resource
import signal
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

import boxing as bx
from boxing import B, P, S
from boxing.training import checkpoints
from tests.launch import mpirun

RNG = np.random.default_rng(0)
VALUES = {
    "cube": RNG.normal(size=(5, 3, 7)).astype("float32"),
    'naïve "name"': RNG.normal(size=(2, 9)).astype(ml_dtypes.bfloat16),
    "flags": RNG.random((3, 1)) < 0.5,
    "count": np.array(2**53 + 1),
    "empty": np.zeros((0, 4), "int8"),
    "pending": RNG.normal(size=(4, 2)),
}


def holding(mesh, first=0, values=VALUES, known=False, transport="simulate"):
    """An executable with a variable for each value, split along dims from `first` on."""
    g = bx.Graph()
    for name, value in values.items():
        placements = [S((first + k) % value.ndim) if value.ndim else B for k in range(len(mesh.names))]
        if name == "pending":
            placements[0] = P("avg" if first else "sum")
        elif name == "flags":
            placements[-1] = B
        g.variable(name, value.shape, value.dtype, mesh.layout(*placements), init=value if known else None)
    g.output("nothing", g.zeros(()), mesh.layout())
    return bx.compile(g).load(transport=transport)


def assert_holds(exe, values=VALUES):
    for name, value in values.items():
        found = exe.variables[name].numpy()
        assert (found.dtype, found.shape) == (value.dtype, value.shape)
        assert np.allclose(found, value, rtol=1e-15) if name == "pending" else found.tobytes() == value.tobytes(), name


@pytest.fixture
def saved(tmp_path):
    safetensors.numpy.save_file(VALUES, path := tmp_path / "model.safetensors", {"format": "pt"})
    return path


@pytest.mark.parametrize("first", range(3))
@pytest.mark.parametrize("mesh", [bx.Mesh(x=1), bx.Mesh(x=4), bx.Mesh(x=2, y=3), bx.Mesh(x=2, ranks=[3, 1])], ids=repr)
def test_files_pass_between_any_mesh_and_the_safetensors_package(saved, mesh, first):
    bx.load_checkpoint(saved, exe := holding(mesh, first))
    assert_holds(exe)
    saved.write_bytes(b"replaced")
    bx.save_checkpoint(saved, exe)
    found = safetensors.numpy.load_file(saved)
    assert found.keys() == VALUES.keys() and list(saved.parent.iterdir()) == [saved]
    for name, value in VALUES.items():
        np.testing.assert_array_equal(found[name], value, strict=True)


def test_a_file_in_the_first_released_format_loads(tmp_path):
    entries = (
        b'{"optim.step":{"dtype":"I64","shape":[],"data_offsets":[0,8]},'
        b'"optim.lr":{"dtype":"F64","shape":[],"data_offsets":[8,16]},'
        b'"optim.m.w":{"dtype":"F32","shape":[1],"data_offsets":[16,20]},'
        b'"optim.v.w":{"dtype":"F32","shape":[1],"data_offsets":[20,24]},'
        b'"w":{"dtype":"F32","shape":[1],"data_offsets":[24,28]}}'
    ).ljust(304)
    data = bytes.fromhex("0700000000000000 000000000000e03f 0000803f 00000040 000040c0")
    (path := tmp_path / "old.safetensors").write_bytes(b"\x30\x01\0\0\0\0\0\0" + entries + data)
    g = bx.Graph()
    w = g.variable("w", (1,), "float32", bx.Mesh(x=2).layout(S(0)))
    bx.optim.AdamW().step(g, [w], [w])
    bx.load_checkpoint(path, exe := bx.compile(g).load(transport="simulate"))
    found = {name: value.numpy().item() for name, value in exe.variables.items()}
    assert found == {"optim.step": 7, "optim.lr": 0.5, "optim.m.w": 1, "optim.v.w": 2, "w": -3}


def test_a_hub_folder_of_several_bfloat16_files_loads_as_float32(tmp_path):
    stored = {name: RNG.normal(size=(3, 4)).astype(ml_dtypes.bfloat16) for name in ("a", "b", "unused")}
    for name, value in stored.items():
        safetensors.numpy.save_file({name: value}, tmp_path / f"{name}.safetensors")
    index = {"weight_map": {name: f"{name}.safetensors" for name in stored}}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index))
    wide = {name: stored[name].astype("float32") for name in "ab"}
    exe = holding(bx.Mesh(x=2), 1, wide | {"state": np.ones(2)})
    bx.load_checkpoint(tmp_path, exe, names=wide)
    assert_holds(exe, wide)


def write_index(folder, weight_map):
    (path := folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))
    return path


def test_a_folder_with_an_index_and_a_single_file_is_ambiguous_but_each_loads_by_name(tmp_path):
    safetensors.numpy.save_file({"w": np.ones(2)}, tmp_path / "shard.safetensors")
    index, newer = write_index(tmp_path, {"w": "shard.safetensors"}), {"w": np.full(2, 2.0)}
    bx.save_checkpoint(tmp_path / "model.safetensors", exe := holding(bx.Mesh(x=3), values=newer, known=True))
    with pytest.raises(bx.BoxingError, match=r"ambiguous.*model.safetensors and model.safetensors.index.json"):
        bx.load_checkpoint(tmp_path, exe)
    bx.load_checkpoint(index, exe)
    assert_holds(exe, {"w": np.ones(2)})
    write_index(tmp_path, {"w": "model.safetensors"})
    bx.load_checkpoint(tmp_path, exe)
    assert_holds(exe, newer)


def test_a_tensor_comes_only_from_the_file_that_the_index_gives(tmp_path):
    safetensors.numpy.save_file({"a": np.ones(2), "b": np.zeros(2)}, tmp_path / "first")
    safetensors.numpy.save_file({"a": np.zeros(2), "b": np.ones(2), "c": np.ones(2)}, tmp_path / "second")
    exe = holding(bx.Mesh(x=3), values=(ones := {"a": np.ones(2), "b": np.ones(2)}))
    bx.load_checkpoint(write_index(tmp_path, {"a": "first", "b": "second"}), exe)
    assert_holds(exe, ones)
    with pytest.raises(bx.BoxingError, match='puts "c" in first'):
        bx.load_checkpoint(write_index(tmp_path, {"a": "first", "b": "second", "c": "first"}), exe)


@pytest.mark.parametrize("files", [["a"], {"w": 3}, {"w": "a\0"}, {"w": "\ud800"}, {"w": ""}, {"w": "a" * 5000}, None])
def test_a_bad_index_is_a_boxing_error(tmp_path, files):
    index = write_index(tmp_path, files)
    if files is None:
        index.write_text("[" * 100_000)
    with pytest.raises(bx.BoxingError, match=r"index\.json"):
        bx.load_checkpoint(index, holding(bx.Mesh(x=2)))


@pytest.mark.parametrize("scale", ["m.weight_scale", "m.weight_scale_inv", "m.scale_weight", "m.scale"])
def test_float8_weights_load_only_with_their_scale(tmp_path, scale):
    wide, path = {"m.weight": np.float32([1, 2, 4, 8]), scale: np.float32([0.25])}, tmp_path / "fp8"
    safetensors.numpy.save_file(wide | {"m.weight": wide["m.weight"].astype(ml_dtypes.float8_e4m3fn)}, path)
    with pytest.raises(bx.BoxingError, match=f'wrong without "{scale}"'):
        bx.load_checkpoint(path, holding(bx.Mesh(x=3), values={"m.weight": wide["m.weight"]}))
    bx.load_checkpoint(path, exe := holding(bx.Mesh(x=3), values=wide))
    assert_holds(exe, wide)


def test_a_saved_file_names_the_format_that_transformers_asks_for(tmp_path):
    bx.save_checkpoint(tmp_path / "saved", holding(bx.Mesh(x=2), known=True))
    with safetensors.safe_open(tmp_path / "saved", "np") as file:
        assert file.metadata() == {"format": "pt"}


def save_from_unequal_hosts():
    values = {"wide": np.arange(90_000.0).reshape(300, 300), **VALUES}
    exe = holding(bx.Mesh(x=3), 1, values, known=True, transport="mpi")
    exe._team.hosts = (0, 1), (2,)
    held, unlocked, lockf, pwrite = [], [], fcntl.lockf, os.pwrite

    def lock(descriptor, command, length, start):
        lockf(descriptor, command, length, start)
        held[:] = [range(start, start + length)] if command == fcntl.LOCK_EX else []

    def write(descriptor, data, at):
        page_ends = at - at % 4096, (at + len(data) - 1) | 4095
        if not any(all(end in locked for end in page_ends) for locked in held):
            unlocked.append(at)
        return pwrite(descriptor, data, at)

    fcntl.lockf, os.pwrite = lock, write
    bx.save_checkpoint(sys.argv[1], exe)
    assert not held and unlocked == ([0] if bx.rank() == 0 else []), "only the header, which is written alone"
    bx.load_checkpoint(sys.argv[1], other := holding(bx.Mesh(x=2), values=values))
    assert_holds(other, values)


def test_ranks_on_several_hosts_hold_a_lock_on_every_page_that_they_write(tmp_path):
    mpirun(3, "-c", "from tests.training.test_checkpoints import *; save_from_unequal_hosts()", tmp_path / "saved")


def only_header(shape):
    header = json.dumps({"w": {"dtype": "F32", "shape": shape, "data_offsets": [0, 0]}}).encode()
    return len(header).to_bytes(8, "little") + header


def test_saving_over_a_private_file_keeps_it_private(saved):
    saved.chmod(0o600)
    bx.save_checkpoint(saved, holding(bx.Mesh(x=2), known=True))
    assert saved.stat().st_mode & 0o777 == 0o600


DAMAGE = {
    "empty": (lambda data: b"", "0 bytes"),
    "cut in the header": (lambda data: data[:40], "whole header"),
    "cut in the data": (lambda data: data[:-1], "cut short"),
    "too long": (lambda data: data + b"xx", "2 bytes after"),
    "bad JSON": (lambda data: data.replace(b"{", b"\xff", 1), "not a valid list"),
    "missing field": (lambda data: data.replace(b"shape", b"shapo", 1), "not a valid list"),
    "wrong shape": (lambda data: data.replace(b"[5,3,7]", b"[5,3,8]"), '"cube" a place'),
    "impossible shape": (lambda data: only_header(shape=[0, 2**70]), "not a valid list"),
    "pointer": (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
    "pickle": (lambda data: b"PK\x03\x04" + data, "torch.save"),
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_a_damaged_file_is_named_with_its_fault(saved, kind):
    damage, cause = DAMAGE[kind]
    saved.write_bytes(damage(saved.read_bytes()))
    with pytest.raises(bx.BoxingError, match=f"model.safetensors is damaged.*{cause}"):
        bx.load_checkpoint(saved, holding(bx.Mesh(x=2)))


@pytest.mark.parametrize(
    "other, kind, cause",
    [
        ({"zeta": np.zeros(2)}, KeyError, 'no tensor named "zeta"'),
        ({"pending": np.zeros((2, 4))}, ValueError, r"\(4, 2\) in"),
        ({"pending": np.zeros((4, 2), int)}, TypeError, "float64 in"),
        ({"count": np.zeros((), "int32")}, TypeError, "int64 in"),
    ],
)
def test_a_file_that_does_not_suit_changes_no_variable(saved, other, kind, cause):
    before = {"cube": np.ones((5, 3, 7), "float32")} | other
    exe = holding(bx.Mesh(x=2), values=before, known=True)
    with pytest.raises(kind, match=cause):
        bx.load_checkpoint(saved, exe)
    assert_holds(exe, before)


def test_bad_paths_and_unset_variables_are_clear_errors(tmp_path):
    exe = holding(bx.Mesh(x=2), known=True)
    for call in bx.load_checkpoint, bx.save_checkpoint:
        with pytest.raises(FileNotFoundError, match="nowhere"):
            call(tmp_path / "nowhere" / "a.safetensors", exe)
    with pytest.raises(OSError, match="is a folder"):
        bx.save_checkpoint(tmp_path, exe)
    with pytest.raises(TypeError, match="a path and then"):
        bx.save_checkpoint(exe, tmp_path)
    with pytest.raises(bx.BoxingError, match="have no value"):
        bx.save_checkpoint(tmp_path / "a.safetensors", holding(bx.Mesh(x=2)))
    assert list(tmp_path.iterdir()) == []


def test_a_finite_value_that_the_variable_would_hold_as_infinity_is_refused(tmp_path):
    g, path = bx.Graph(), tmp_path / "wide.safetensors"
    g.output("y", g.variable("w", (2,), "float16", bx.Mesh(x=2).layout(bx.S(0))))
    exe = bx.compile(g).load(transport="simulate")
    safetensors.numpy.save_file({"w": np.float32([np.inf, 6e4])}, path)
    bx.load_checkpoint(path, exe)
    safetensors.numpy.save_file({"w": np.float32([1, 7e4])}, path)
    with pytest.raises(bx.BoxingError, match="too large for float16"):
        bx.load_checkpoint(path, exe)
    assert exe.variables["w"].numpy().tolist() == [np.inf, 6e4]


def assert_same_error_everywhere(cause, call, *arguments):
    from mpi4py import MPI

    with pytest.raises(bx.BoxingError, match=cause) as caught:
        call(*arguments)
    assert len(set(MPI.COMM_WORLD.allgather(str(caught.value)))) == 1


def survive_faults_and_then_die():
    path, rank = Path(sys.argv[1]), bx.rank()
    bx.load_checkpoint(path, exe := holding(bx.Mesh(x=3, y=2), 1, transport="auto"))
    bx.save_checkpoint(path, exe)
    bx.load_checkpoint(path, other := holding(bx.Mesh(x=2, ranks=[5, 2]), 2, transport="auto"))
    assert_holds(other)

    damaged_for_one = Path(__file__) if rank == 4 else path
    assert_same_error_everywhere("is damaged", bx.load_checkpoint, damaged_for_one, exe)
    exe.variables["cube"] = np.zeros((5, 3, 7), "float32")
    bx.save_checkpoint(later := path.with_name("later"), exe)
    for file, names in (later if rank == 4 else path, None), (path, "cube" if rank == 4 else None):
        assert_same_error_everywhere(r"different tensors \(ranks 0-3, 5 / rank 4", bx.load_checkpoint, file, exe, names)
    if rank == 0:
        later.unlink()
    # One rank's writes fail as on a full disk.
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100 if rank == 2 else limits[0], limits[1]))
    assert_same_error_everywhere("on rank 2.*too large", bx.save_checkpoint, path, exe)
    resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert list(path.parent.iterdir()) == [path]

    if rank == 0:
        print("ready to die", flush=True)
        checkpoints.write_box = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
    bx.save_checkpoint(path, exe)


def test_under_mpi_all_ranks_share_an_error_and_a_failed_or_killed_save_leaves_the_earlier_file(saved):
    code = "from tests.training.test_checkpoints import *; survive_faults_and_then_die()"
    done = mpirun(6, "-c", code, saved, check=False)
    assert done.returncode != 0 and "ready to die" in done.stdout, done.stderr
    bx.load_checkpoint(saved, exe := holding(bx.Mesh(x=4)))
    assert_holds(exe)
    bx.save_checkpoint(saved, exe)
    assert list(saved.parent.iterdir()) == [saved]
