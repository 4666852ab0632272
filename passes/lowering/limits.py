"""The sizes at which lowering changes its method."""

MAX_MESSAGE_BYTES = 2**30
"""Longer messages go in pieces, since some MPI libraries hold counts and displacements in 32 bits."""

HOST_SHARED_BYTES = 32 * 1024
"""From here up, the ranks of a host fill one copy of a result that they would hold alike.

That divides the work, but takes one more wait.
"""

HOST_SHARED_RANKS = 64
"""A gather over this many ranks is shared whatever its size, or each rank would copy every other's part."""

FOLDED_STEPS = 8
"""From here up, copies that are evenly spaced become one."""

BORROW_BYTES = 64 * 1024
"""From here up, an executable may use an array's own buffer. Below, a copy takes less time than rebinding."""

VIEW_BYTES = 256 * 1024
"""From here up, a boxing of an input or an output is a view. Below, a copy takes less time than agreeing on memory."""

MAX_VIEWS = 16
"""A plan with more such boxings keeps them, as it can fuse them, and need not hold all their results at once."""

PUSH_BYTES = 1024 * 1024
"""Up to this much a rank, one of two addends is copied into the result by its owner, and the other added there.

The addends then stay in their owners' caches. Past the cache's size, the extra copy costs more than that saves.
"""
