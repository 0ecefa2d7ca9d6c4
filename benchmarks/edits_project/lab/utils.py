SCALE = 2


def scaled(x):
    """In metres."""
    return x * SCALE


def title():
    return "Figure 1"


def dump(x):
    print("debug", x)
