"""stream-dp."""
