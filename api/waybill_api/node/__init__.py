"""Starting, supervising and stopping nodes."""
