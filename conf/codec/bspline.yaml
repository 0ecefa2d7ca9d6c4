scheme: bspline
