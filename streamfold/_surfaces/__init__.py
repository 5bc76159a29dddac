"""The parts of `aio` and `django`, the notebook display and the command line."""
