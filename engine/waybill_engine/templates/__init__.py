"""Stored Liquid templates: checking them, and rendering them within limits."""
