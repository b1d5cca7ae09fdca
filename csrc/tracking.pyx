"""The tracker's arithmetic: matching costs, smoothing, and the likeness of two frames."""

from libc.math cimport exp, fabs, fmax, fmin, hypot, log

import numpy as np

# A row of `motion`: the last raw box's centre and size, then the centre's velocity.
cdef enum:
    X
    Y
    WIDTH
    HEIGHT
    SPEED_X
    SPEED_Y

MOTION_COLUMNS = 6

cdef double LONGEST_PREDICTION = 0.5  # seconds; past that, a hidden face has more likely stopped than gone on
cdef double SPEED_SECONDS = 0.15
cdef double STILL_SECONDS = 0.3  # the smoothing's time constant, for a box at rest
cdef double NOISE = 0.04  # a shift of this share of the box halves that constant


def costs(const double[:, ::1] motion, const double[::1] unseen, const double[::1] gates, const float[:, :] boxes):
    """(tracks, boxes) cost of each pairing: under 1 inside the track's gate, and 2 outside it."""
    result = np.empty((motion.shape[0], boxes.shape[0]))
    cdef double[:, ::1] table = result
    cdef Py_ssize_t track, box
    cdef double ahead, width, height, dx, dy, distance
    with nogil:
        for track in range(motion.shape[0]):
            ahead = fmin(unseen[track], LONGEST_PREDICTION)
            for box in range(boxes.shape[0]):
                width, height = fmax(boxes[box, 2] - boxes[box, 0], 1), fmax(boxes[box, 3] - boxes[box, 1], 1)
                dx = (boxes[box, 0] + boxes[box, 2]) / 2 - motion[track, X]
                dy = (boxes[box, 1] + boxes[box, 3]) / 2 - motion[track, Y]
                # Having stopped is a second guess, a little dearer than having kept going.
                distance = fmin(
                    hypot((dx - motion[track, SPEED_X] * ahead) / width, (dy - motion[track, SPEED_Y] * ahead) / height),
                    hypot(dx / width, dy / height) + 0.25,
                )
                distance += fabs(log(width * height / (motion[track, WIDTH] * motion[track, HEIGHT]))) / 2
                # Within the gates, the nearer and the more recently seen track is the cheaper.
                table[track, box] = 2 if distance > gates[track] else (distance + ahead) / (distance + ahead + 1)
    return result


def follow(
    double[:, ::1] motion,
    float[:, ::1] smoothed,
    const double[::1] unseen,
    const int[::1] matches,
    const float[:, ::1] found,
):
    """Move each matched track towards its row of `found`: gently if it is near, at once if it is far."""
    cdef Py_ssize_t track, column
    cdef const float* row
    cdef double x, y, width, height, shift, share, seconds
    with nogil:
        for track in range(matches.shape[0]):
            if matches[track] < 0:
                continue
            row, seconds = &found[matches[track], 0], unseen[track]
            x, y = (row[0] + row[2]) / 2, (row[1] + row[3]) / 2
            width, height = fmax(row[2] - row[0], 1), fmax(row[3] - row[1], 1)
            if seconds > 0:
                share = 1 - exp(-seconds / SPEED_SECONDS)
                motion[track, SPEED_X] += share * ((x - motion[track, X]) / seconds - motion[track, SPEED_X])
                motion[track, SPEED_Y] += share * ((y - motion[track, Y]) / seconds - motion[track, SPEED_Y])
            motion[track, X], motion[track, Y], motion[track, WIDTH], motion[track, HEIGHT] = x, y, width, height
            shift = 0
            for column in range(4):
                shift = fmax(shift, fabs(row[column] - smoothed[track, column]) / (height if column % 2 else width))
            share = 1 - exp(-seconds / STILL_SECONDS * (1 + (shift / NOISE) ** 2))
            for column in range(found.shape[1]):
                smoothed[track, column] += share * (row[column] - smoothed[track, column])


def likeness(const unsigned char[::1] first, const unsigned char[::1] second):
    """SSIM's contrast and structure terms over two whole thumbnails: near 1 in one scene, near 0 across a cut."""
    cdef double a = 0, b = 0, squares = 0, products = 0, count = first.shape[0]
    cdef double floor = 58  # SSIM's constant, so that two flat pictures are alike
    cdef Py_ssize_t index
    for index in range(first.shape[0]):
        a += first[index]
        b += second[index]
        squares += first[index] * first[index] + second[index] * second[index]
        products += first[index] * second[index]
    a, b = a / count, b / count
    return (2 * (products / count - a * b) + floor) / (squares / count - a * a - b * b + floor)
