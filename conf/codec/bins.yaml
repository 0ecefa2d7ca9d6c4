scheme: bins
