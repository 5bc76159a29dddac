"""One adapter a wire format, and the hosts as a table of data. No I/O."""
