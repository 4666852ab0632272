"""The largest singular values of a tall matrix in a file, by a randomised SVD.

boxing run -n 3 examples/randomized_svd.py matrix.npy --rank 10
"""

import argparse

import boxing as bx
import boxing.numpy as np


def randomized_svd(a, rank, oversampling=10, iterations=2):
    """The tall factors stay split by rows. Only matrices of `rank + oversampling` columns travel."""
    probes = np.random.default_rng(0).standard_normal((a.shape[1], rank + oversampling))
    basis, _ = np.linalg.qr(a @ probes)
    for _ in range(iterations):
        basis, _ = np.linalg.qr(a @ np.linalg.qr(a.T @ basis).Q)
    u, s, vh = np.linalg.svd(basis.T @ a, full_matrices=False)
    return basis @ u[:, :rank], s[:rank], vh[:rank]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", help="a .npy, HDF5 or zarr file with a real matrix")
    parser.add_argument("--name", help="the dataset within the file")
    parser.add_argument("--rank", type=int, default=10, help="how many values to find (default 10)")
    arguments = parser.parse_args()

    a = bx.load(arguments.file, arguments.name)
    u, s, vh = randomized_svd(a, arguments.rank)
    error = np.linalg.norm(a - (u * s) @ vh) / np.linalg.norm(a)
    print("singular values", *(f"{value:.6g}" for value in s))
    print(f"relative error {error:.3g}")


if __name__ == "__main__":
    main()
