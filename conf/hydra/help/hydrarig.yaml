app_name: hydrarig
header: hydrarig runs the stages of an experiment that have never run, and files the results.
footer: |-
  --cfg job prints every setting, --config-dir adds your own, --hydra-help lists Hydra's flags.
  For tab completion: eval "$$(hydrarig -sc install=bash)"
template: |-
  ${hydra.help.header}

    hydrarig                                  the default experiment
    hydrarig env=dmc/reacher_easy codec=bpe   another choice of groups
    hydrarig target=codec dry_run=true        plan as far as one stage
    hydrarig -m codec=bpe,search seed=0,1,2   a sweep; add hydra/launcher=slurm on a cluster

  Verbs (hydrarig VERB --help):
    ls, show, diff   list runs, describe one, compare two
    logs             print what a run has printed; -f follows it
    why              say why a stage would run again
    report           compare runs in one HTML file
    export, import   tables, archives, policies and datasets
    verify           check the bytes of a run, a pack or the store
    reproduce        run a stored run again, and compare the bytes
    status, cancel   watch or stop a sweep on a cluster
    gc               free disk space

  Groups (group=option):
  ${config_groups:}

  Keys (key=value):
    what to run      target, seed, use.<stage>=KEY, dry_run
    how much         data.episodes, data.image_size, agent.steps, carrier.pretrain_steps,
                     carrier.steps, policy.steps
    where            store, workers, threads, device, checkpoint_seconds, fail_fast
    what to show     output=table|json, tensorboard, rig.tracker, rig.debug
    what to reuse    rig.force=[stage], rig.accept=[stage]

  ${hydra.help.footer}
