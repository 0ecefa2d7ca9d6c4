app_name: hydrarig
header: hydrarig runs the stages of an experiment that have never run, and files the results.
footer: "--cfg job prints every setting; --hydra-help lists Hydra's own flags."
template: |
  ${hydra.help.header}

    hydrarig                                  the default experiment
    hydrarig env=dmc/reacher_easy codec=bpe   another choice of groups
    hydrarig target=codec dry_run=true        plan as far as one stage
    hydrarig -m codec=bpe,search seed=0,1,2   a sweep; add hydra/launcher=slurm on a cluster

  == Verbs (hydrarig VERB --help) ==
  ls, show, diff, why, verify, reproduce, report, export, status, cancel, gc

  == Groups (group=option, and +experiment=preset) ==
  $APP_CONFIG_GROUPS
  == Keys (key=value) ==
  target, seed, store, dry_run, output=table|json, use.<stage>=KEY
  workers, threads, device, checkpoint_seconds, fail_fast, tensorboard
  data.episodes, data.image_size, agent.steps, carrier.pretrain_steps, carrier.steps, policy.steps

  ${hydra.help.footer}
