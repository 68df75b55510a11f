"""The send APIs of other providers. Each module only translates, to the intake and back."""
