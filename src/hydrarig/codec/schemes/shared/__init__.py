"""What the schemes that tokenise quantised cells have in common."""
