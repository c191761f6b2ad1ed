"""Many runs at once: sweeps, plots and tuning."""
