"""The built-in tasks: a table, a few objects, and a target that only the camera can find."""
