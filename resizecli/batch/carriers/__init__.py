"""Take jobs through the pipeline when their sources or outputs are not plain files: tar shards, and URLs."""
