"""Load a table of sales, drop the bad rows, sort it, sum it by customer, and save both results.

boxing run -n 3 examples/table.py sales.npy report.h5
"""

import argparse

import boxing as bx
import boxing.numpy as np

CUSTOMER, DAY, AMOUNT = range(3)


def by_customer(sales):
    """For sales that are sorted by customer, a row for each: the customer, their first day, and their total."""
    customers = sales[:, CUSTOMER]
    is_first = np.diff(customers, prepend=-np.inf) != 0
    totals = sales[is_first]
    totals[:, AMOUNT] = 0
    np.add.at(totals[:, AMOUNT], np.cumsum(is_first) - 1, sales[:, AMOUNT])
    return totals


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sales", help="a .npy, HDF5 or zarr file of floats, with the columns customer, day and amount")
    parser.add_argument("report", help='an HDF5 or zarr file, which gets the datasets "sales" and "totals"')
    arguments = parser.parse_args()

    sales = bx.load(arguments.sales)
    sales = sales[np.isfinite(sales).all(axis=1) & (sales[:, AMOUNT] > 0)]
    sales = sales[np.lexsort((sales[:, DAY], sales[:, CUSTOMER]))]
    totals = by_customer(sales)
    bx.save(arguments.report, sales, "sales")
    bx.save(arguments.report, totals, "totals")
    print(f"{len(sales)} sales to {len(totals)} customers, whose median total is {np.median(totals[:, AMOUNT]):.2f}")


if __name__ == "__main__":
    main()
