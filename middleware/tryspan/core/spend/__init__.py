"""What requests cost, and limits on that."""
