"""The life of a run: training, evaluation, storage, export and sweeps."""
