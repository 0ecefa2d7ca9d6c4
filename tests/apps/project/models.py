class Linear:
    def __init__(self, slope):
        self.slope = slope

    def score(self, x):
        return self.slope * x
