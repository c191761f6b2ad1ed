"""One HTML page about a run, to hand over."""
