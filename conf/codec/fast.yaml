scheme: fast
