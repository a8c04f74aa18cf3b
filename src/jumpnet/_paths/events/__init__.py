"""What events do to paths, and how barriers are watched."""
