"""Tables, statistics, plots and HTML, read from the store."""
