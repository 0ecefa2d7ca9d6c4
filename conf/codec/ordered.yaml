scheme: ordered
