"""Take a batch of jobs from headers to delivered files."""
