"""The parts of `streamfold.django`."""
