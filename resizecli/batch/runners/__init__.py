"""Choose where batches run: on a thread, in processes, on GPUs or on a cluster."""
