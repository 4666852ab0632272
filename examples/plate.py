"""The steady temperature of a plate with one hot edge: boxing run -n 3 --explain plate.py OUT.npy"""

import sys

import boxing.numpy as np  # the only line that changed

u = np.zeros((1000, 1000))
u[0] = 1.0
change, sweeps = 1.0, 0
while change > 1e-3:
    new = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
    change = np.abs(new - u[1:-1, 1:-1]).max()
    u[1:-1, 1:-1] = new
    sweeps += 1
print(f"{sweeps} sweeps, and the mean is {u.mean():.6f}")
np.save(sys.argv[1], u)
