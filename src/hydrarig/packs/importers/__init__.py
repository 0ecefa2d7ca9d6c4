"""Readers of other people's formats. Nothing that reads packs imports these."""
