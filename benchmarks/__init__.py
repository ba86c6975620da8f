"""Side-by-side timings. `make bench` runs them and rewrites the tables in the docs."""
