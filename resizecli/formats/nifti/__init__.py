"""NIfTI, and the gzip around it."""
