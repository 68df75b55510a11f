"""The hash chain, and the one writer through which mail is accepted and changes status."""
