actions: ["ALL"]
