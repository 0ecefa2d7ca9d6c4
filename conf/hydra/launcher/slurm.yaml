_target_: hydra_plugins.hydrarig_plugins.registration.SlurmLauncher
wait: true  # false submits and exits

# For every job, unless stages.<name>.resources has the same key. null leaves it to the cluster.
cpus: null  # at least the stage's threads
gpus: null  # 1 with device=cuda
memory: null  # like 16G
time: null  # minutes, or like "12:00:00"
partition: null
account: null
qos: null
constraint: null
setup: []  # shell lines to run first, like "module load cuda"
options: []  # for sbatch, like "--exclude=node7"

array_parallelism: null  # the most jobs of one array that run at once
warning_seconds: 120  # before the time limit, a job checkpoints and requeues
max_idle_restarts: 3  # restarts in a row without a new checkpoint, before a job fails
check_with_torch: false  # before submitting, also check settings whose code imports torch
