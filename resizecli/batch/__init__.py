"""Find sources, name outputs, run decode -> compute -> encode, and write atomically."""
