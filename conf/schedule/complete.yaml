actions: ["COMPLETE"]
