"""Hard, blended and two-pass weighted NMS, all as one sweep from the strongest box to the weakest."""

from libc.math cimport INFINITY, expf
from libcpp.algorithm cimport lower_bound, sort, upper_bound
from libcpp.queue cimport priority_queue
from libcpp.utility cimport pair
from libcpp.vector cimport vector

import numpy as np

cdef enum:
    HARD
    BLEND
    LINEAR
    GAUSSIAN

cdef enum:
    SCORE = 4

METHODS = {"linear": LINEAR, "gaussian": GAUSSIAN, "blend": BLEND, "hard": HARD}

ctypedef pair[float, int] Keyed


cdef inline float larger(float a, float b) noexcept nogil:
    return a if a > b else b


cdef inline float smaller(float a, float b) noexcept nogil:
    return a if a < b else b


cdef inline float overlap_of(const float* a, const float* b) noexcept nogil:
    cdef float width = smaller(a[2], b[2]) - larger(a[0], b[0])
    cdef float height = smaller(a[3], b[3]) - larger(a[1], b[1])
    if width <= 0 or height <= 0:
        return 0
    cdef float shared = width * height
    return shared / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared)


cdef int sweep(
    const float[:, ::1] table,
    vector[int]& rows,
    vector[float]& scores,
    vector[int]& leaders,
    int method,
    float limit,
    float sigma,
    float min_score,
) except -1 nogil:
    """Leave the kept rows in `rows`, strongest first, and note in `leaders` which row removed which."""
    cdef int row, other, place, count = rows.size()
    cdef vector[Keyed] by_left
    cdef priority_queue[Keyed] queue  # rows are negated, so that the earlier of two equal scores wins
    for row in rows:
        by_left.push_back(Keyed(table[row, 0], row))
        queue.push(Keyed(scores[row], -row))
    sort(by_left.begin(), by_left.end())

    # With boxes ordered by left edge, those that can touch a given box lie in one window.
    cdef vector[float] lefts, reaches, tops, bottoms
    cdef vector[int] places
    places.resize(table.shape[0])
    cdef float reach = -INFINITY
    for place in range(count):
        row = by_left[place].second
        reach = larger(reach, table[row, 2])
        lefts.push_back(table[row, 0])
        reaches.push_back(reach)
        tops.push_back(table[row, 1])
        bottoms.push_back(table[row, 3])
        places[row] = place

    cdef Keyed strongest
    cdef const float* box
    cdef float overlap, top, bottom
    cdef int first, last, waiting = count
    rows.clear()
    while waiting:
        strongest = queue.top()
        queue.pop()
        row = -strongest.second
        if tops[places[row]] == INFINITY:  # the mark of a box that is settled
            continue
        if scores[row] < strongest.first:  # lowered since it was queued
            queue.push(Keyed(scores[row], -row))
            continue
        rows.push_back(row)
        leaders[row] = row
        tops[places[row]] = INFINITY
        waiting -= 1
        box = &table[row, 0]
        top, bottom = box[1], box[3]
        first = upper_bound(reaches.begin(), reaches.end(), box[0]) - reaches.begin()
        last = lower_bound(lefts.begin(), lefts.end(), box[2]) - lefts.begin()
        for place in range(first, last):
            if smaller(bottoms[place], bottom) <= larger(tops[place], top):
                continue
            other = by_left[place].second
            overlap = overlap_of(box, &table[other, 0])
            if not overlap > limit:
                continue
            if method == LINEAR or method == GAUSSIAN:
                scores[other] *= 1 - overlap if method == LINEAR else expf(-overlap * overlap / sigma)
                if scores[other] >= min_score:
                    continue
            leaders[other] = row
            tops[place] = INFINITY
            waiting -= 1
    return 0


cdef int blend(
    const float[:, ::1] table, vector[int]& rows, vector[int]& leaders, float[:, ::1] kept
) except -1 nogil:
    """Move each kept row to the score-weighted mean of its cluster; its score stays."""
    cdef int row, place, column
    cdef float share
    cdef vector[int] places
    cdef vector[double] weights
    places.resize(table.shape[0])
    for place in range(<int>rows.size()):
        places[rows[place]] = place
        weights.push_back(table[rows[place], SCORE])
    for row in range(table.shape[0]):
        if leaders[row] < 0 or leaders[row] == row or table[row, SCORE] <= 0:
            continue
        place = places[leaders[row]]
        weights[place] += table[row, SCORE]
        share = table[row, SCORE] / weights[place]
        for column in range(table.shape[1]):
            if column != SCORE:
                kept[place, column] += share * (table[row, column] - kept[place, column])
    return 0


def suppress(const float[:, ::1] table, int method, float iou, float overlap, float sigma, float min_score):
    """Take rows of (x1, y1, x2, y2, score, ...); give the kept rows, strongest first, and their indices."""
    cdef int row, place, column
    cdef vector[int] rows, leaders
    cdef vector[float] scores
    with nogil:
        leaders.resize(table.shape[0], -1)
        for row in range(table.shape[0]):
            scores.push_back(table[row, SCORE])
            if table[row, SCORE] >= min_score:
                rows.push_back(row)
        if method == LINEAR or method == GAUSSIAN:
            sweep(table, rows, scores, leaders, method, overlap, sigma, min_score)
        sweep(table, rows, scores, leaders, HARD, iou, sigma, min_score)

    kept_array = np.empty((rows.size(), table.shape[1]), np.float32)
    indices_array = np.empty(rows.size(), np.intp)
    cdef float[:, ::1] kept = kept_array
    cdef Py_ssize_t[::1] indices = indices_array
    with nogil:
        for place in range(<int>rows.size()):
            row = rows[place]
            indices[place] = row
            for column in range(table.shape[1]):
                kept[place, column] = table[row, column]
            kept[place, SCORE] = scores[row]
        if method == BLEND:
            blend(table, rows, leaders, kept)
    return kept_array, indices_array
