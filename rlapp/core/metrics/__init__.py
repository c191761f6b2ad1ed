"""What training sums up for the log."""
