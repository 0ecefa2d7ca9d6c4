"""What a key is made of: the digests of code, libraries and files."""
