"""The grid under stock Hydra, which runs all four stages at every point."""

import hydra
from near_empty import compute


@hydra.main("conf", "bare", version_base="1.3")
def main(config) -> None:
    print([compute(value) for value in (0, config.a, config.b, config.c)])


if __name__ == "__main__":
    main()
