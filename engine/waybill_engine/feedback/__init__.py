"""What comes back after mail has left: bounces, complaints and unsubscribes."""
