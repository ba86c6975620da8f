"""Gaussian and Laplacian pyramids, and blending through them."""
