"""This process's place in an MPI job, and how the job ends."""
