"""Says why a run learns nothing, from its folder alone. Needs no TensorFlow."""
