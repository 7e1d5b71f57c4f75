"""Planning the work, running it on dask, and resuming it."""
