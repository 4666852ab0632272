"""How steps reach other ranks: shared memory, MPI or the simulator."""
