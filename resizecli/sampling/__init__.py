"""Filters, coordinates, borders and presets become a table per axis."""
