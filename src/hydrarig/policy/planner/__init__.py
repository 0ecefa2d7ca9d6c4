"""A regressed plan, spelled in the tokens of a codec whose tokens write cells."""
