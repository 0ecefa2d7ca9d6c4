"""Other people's trainers inside a stage: each module has an `attach(ctx, trainer)`."""
