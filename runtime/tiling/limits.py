"""The sizes that decide when sweeps are tiled, and how."""

LEAST_BYTES = 10 * 2**20
"""A run that touches less than this finds it in the cache anyway."""
MOST_STEPS = 1024
"""A longer plan is a model rather than a time step, and would take long to study."""
STEP_BYTES = 16 * 2**20
"""Working out the order costs about as much, for each step, as sweeping this much memory."""
SWEEP_BYTES = 256 * 2**10
"""A call that spans less than this never waits."""
STRIP_BYTES = 128 * 2**10
"""How much new data a wave touches, in all its arrays together."""
GAP_BYTES = 4096
"""Rows that span less than this are done with their neighbours, and not left for a call of their own."""
WINDOW_BYTES = 8 * 2**20
"""The most that the waiting sweeps may need in the cache at once."""
MOST_SWEEPS = 96
MOST_RUNS = 8
"""That wait at once. Each one makes the rims wider, and they take longer to work out."""
MOST_WAVES = 2048
OPERAND_BYTES = 128 * 2**10
"""The largest operand or temporary that a sweep gets its own copy of."""
BAND_BYTES = 32 * 2**20
"""The largest buffer for the new values of a stencil that works in place."""
MOST_ORDERS = 256
"""For one plan. If its buffers come round in more patterns than this, it is no longer tiled."""
