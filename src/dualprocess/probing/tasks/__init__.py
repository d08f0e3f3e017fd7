"""What can be probed for, a file each."""
