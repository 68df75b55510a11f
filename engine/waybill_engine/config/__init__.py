"""The settings: their types, and how they are read and checked."""
