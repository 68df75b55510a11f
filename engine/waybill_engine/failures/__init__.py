"""All failure policy: what a refusal is about, whose fault it is, and what follows."""
