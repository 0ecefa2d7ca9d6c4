scheme: uniform
