"""`Client`, `Stream`, tools and batches."""
