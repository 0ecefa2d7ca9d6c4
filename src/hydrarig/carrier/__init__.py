"""Scene carriers, write schedules and the renderer."""
