"""Each filter's curve, and how a curve becomes weights, written once for NumPy, Numba and CUDA."""
