"""The parts of `streamfold.aio`."""
