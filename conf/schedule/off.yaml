actions: ["OFF"]
