"""Bring fitted boxes up to date with a change to their tables, moving only what it touched."""
