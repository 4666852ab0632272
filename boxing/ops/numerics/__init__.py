"""Interpolation, calculus and polynomials on sampled values."""
