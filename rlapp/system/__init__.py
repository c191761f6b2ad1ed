"""What rlapp asks of Python and the operating system: imports, processes and caches."""
