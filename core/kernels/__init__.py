"""Numba compilation, SIMD primitives and the 8-bit convolution kernel."""
