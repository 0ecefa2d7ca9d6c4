"""The volume renderer that all carriers share, its loss and its CPU kernel."""
