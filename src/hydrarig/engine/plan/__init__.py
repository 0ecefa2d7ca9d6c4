"""The graph of stages that a config asks for."""
