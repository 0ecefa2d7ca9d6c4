"""The tokens that bring single cells within the tolerance, after the codes.

A cursor runs over a chunk's cells, frame by frame. A *move* passes over up to `RUN - 1` cells, and
shifts the next by 1 to `SHIFTS` steps either way. `SKIP` passes over `RUN` cells, and `END` closes
the row. Hexadecimal *digits* before a move lengthen its shift; all sixteen are the cell's float64.
"""

import numpy as np

from hydrarig.codec.arrays import Flags, Floats, Longs

RUN, SHIFTS, DIGITS = 8, 4, 16
MOVES = RUN * 2 * SHIFTS
SKIP, END, FIRST_DIGIT = MOVES, MOVES + 1, MOVES + 2
COUNT = FIRST_DIGIT + 16
LONGEST_SHIFT = 2**40
STEP = 1.99  # in tolerances: just under 2, which leaves room for rounding to float32


def shifts(errors: Floats) -> Floats:
    """The steps that each cell needs, from its error in tolerances."""
    return np.rint(errors / STEP)


def cost(errors: Floats) -> float:
    """About how many tokens the mean row of `errors` [B, N] needs."""
    steps = np.abs(shifts(errors))
    moves = np.count_nonzero(steps, axis=1)
    skips = (errors.shape[1] / RUN - moves).clip(0) * moves / (moves + 1)
    return float((moves + skips + (moves > 0) + (steps > SHIFTS).sum(axis=1)).mean())


def write(coarse: Floats, targets: Floats, bounds: Floats) -> list[list[int]]:
    """For each row, what takes `coarse` [B, N] to within `bounds` [N] of `targets`, if anything."""
    with np.errstate(over="ignore", invalid="ignore"):
        steps = shifts((targets - coarse) / bounds)
        reached = coarse + steps * (STEP * bounds)
        narrow = np.where(
            targets.astype(np.float32) == targets, reached.astype(np.float32), reached
        )
        close = np.maximum(abs(reached - targets), abs(narrow - targets)) <= bounds
    literal = ~close | (abs(steps) > LONGEST_SHIFT)
    rows: list[list[int]] = [[] for _ in coarse]
    cursors = [0] * len(rows)
    for row, cell in np.argwhere(literal | (steps != 0)).tolist():
        skips, run = divmod(cell - cursors[row], RUN)
        if literal[row, cell]:
            digits, shift = f"{int(targets[row, cell].view(np.uint64)):016x}", 0
        else:
            step = int(steps[row, cell])
            extra, shift = divmod(abs(step) - 1, SHIFTS)
            digits, shift = f"{extra:x}" if extra else "", shift + SHIFTS * (step < 0)
        rows[row] += [SKIP] * skips + [FIRST_DIGIT + int(digit, 16) for digit in digits]
        rows[row].append(run * 2 * SHIFTS + shift)
        cursors[row] = cell + 1
    return [[*row, END] if row else row for row in rows]


def apply(cells: Floats, tokens: list[int], bounds: Floats) -> None:
    """Change one chunk's `cells` [N] in place."""
    cursor = number = digits = 0
    for token in tokens:
        if token >= FIRST_DIGIT:
            number, digits = 16 * number + token - FIRST_DIGIT, digits + 1
        elif token == SKIP:
            cursor += RUN
        elif token < MOVES:
            run, shift = divmod(token, 2 * SHIFTS)
            cursor += run
            if digits == DIGITS:
                cells[cursor] = np.nan_to_num(np.uint64(number).view(np.float64))
            else:
                steps = (number * SHIFTS + shift % SHIFTS + 1) * (-1 if shift >= SHIFTS else 1)
                cells[cursor] += steps * (STEP * bounds[cursor])
            cursor, number, digits = cursor + 1, 0, 0


def passed(tokens: Longs) -> Longs:
    """The cells by which each token moves the cursor."""
    return np.where(tokens < MOVES, tokens // (2 * SHIFTS) + 1, RUN * (tokens == SKIP))


def allows(tokens: Longs, left: Longs, digits: Longs) -> Flags:
    """Whether `tokens` may come with so many cells `left`, and after so many `digits`."""
    room = passed(tokens) + ((tokens == SKIP) | (tokens >= FIRST_DIGIT)) <= left
    return room & np.where(tokens >= FIRST_DIGIT, digits < DIGITS, (tokens < MOVES) | (digits == 0))
