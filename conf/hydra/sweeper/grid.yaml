_target_: hydra_plugins.hydrarig_plugins.registration.GridSweeper
params: null  # a sweep kept in a file, as {key: "a,b,c"}
zip: []  # keys that advance together: [a,b], or [[a,b],[c,d]]
max_points: 100000
