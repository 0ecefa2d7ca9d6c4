"""One module a stage: read inputs, call the libraries, write outputs."""
