actions: ["FUSE"]
