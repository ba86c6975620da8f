"""The Python functions, in NumPy order. They make the same requests as the command line."""
