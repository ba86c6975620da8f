"""Fit a picture's colour and depth to what a format can hold."""
