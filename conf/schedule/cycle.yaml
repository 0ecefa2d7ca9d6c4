actions: [FUSE, COMPLETE, ALL]
deploy: ALL
