"""Actions that an operator or an account takes on mail that was already accepted."""
