"""AVIF and HEIC, which share a container."""
