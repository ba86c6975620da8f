"""Numba source of the CPU kernels. Only the compiler's process imports it.

A kernel takes int64 arguments, addresses among them, and never raises or allocates.
"""
