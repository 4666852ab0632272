"""`bx.jit`: a function is recorded once for each kind of call, and then runs as one entry of the trace."""
