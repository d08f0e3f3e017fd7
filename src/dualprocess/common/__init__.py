"""What every package uses: errors, settings, random draws, devices, progress, ways to forget."""
