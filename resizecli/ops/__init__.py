"""Resize, crop and pyramids: a request and a layout become a plan. No files."""
