"""Stored pyramids."""
