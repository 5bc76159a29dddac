"""Transport, clocks, retry lanes and recovery: all of the I/O, once for all providers."""
