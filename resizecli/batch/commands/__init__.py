"""Each command's link between files and an operation."""
