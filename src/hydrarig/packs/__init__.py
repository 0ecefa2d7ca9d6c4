"""Sealed packs, importers and program packs."""
