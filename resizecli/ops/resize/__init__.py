"""Resizing and cropping."""
