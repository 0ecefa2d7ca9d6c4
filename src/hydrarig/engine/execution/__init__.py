"""Running stages: the scheduler, its workers, and what a stage sees of them."""
