"""Real models: loading them, series of checkpoints, and running one."""
