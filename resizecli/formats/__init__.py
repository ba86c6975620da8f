"""A module per file format: headers first, then pixels. `files` is the way in, and `catalog` says what each holds."""
