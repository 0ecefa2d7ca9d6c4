_target_: hydra_plugins.hydrarig_plugins.registration.OptunaSweeper
objective: evaluate/success  # any reported metric, or a list of them
direction: null  # minimize or maximize, one for each objective; evaluate/success needs none
n_trials: 30
n_jobs: 2  # trials under way at once
sampler: tpe  # or random
seed: 0  # of the sampler
startup_trials: 8  # are random, and nothing is pruned until so many are complete
prune: null  # <stage>/<name> of a value given to ctx.log
prune_direction: null  # needed unless `prune` is also an objective
prune_after: 5  # logged values before the first verdict
params: null  # a space kept in a file, as {key: "interval(0, 1)"}
