"""Steps many instances, in this process or in workers."""
