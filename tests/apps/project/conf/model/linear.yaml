_target_: models.Linear
slope: 10
