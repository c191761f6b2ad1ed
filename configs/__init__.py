"""The typed settings of a run, their loader and the presets. Imports no TensorFlow."""
