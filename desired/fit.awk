# Fits a line to points on y = 3x + 1 by gradient descent.
BEGIN {
    for (step = 1; step <= steps; step++) {
        for (x = -1; x <= 1; x += 0.25) {
            error = slope * x + offset - (3 * x + 1)
            slope -= 0.01 * error * x
            offset -= 0.01 * error
        }
        if (step % 50 == 0) printf "step %3d: y = %.3f x + %.3f\n", step, slope, offset
    }
}
