"""Hard, blended and two-pass weighted NMS, all as one sweep from the strongest box to the weakest."""

from libc.math cimport INFINITY, expf, isfinite
from libc.stdint cimport uint32_t, uint64_t
from libc.string cimport memcpy
from libcpp.algorithm cimport lower_bound, sort, upper_bound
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
    FEW = 256  # up to this many boxes, looking at all of them takes less time than sorting them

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


cdef inline uint64_t rank_of(float score, int row) noexcept nogil:
    """Never zero; higher for a higher score, and among equal scores for an earlier row."""
    cdef uint32_t bits
    memcpy(&bits, &score, 4)  # without the sign, which only -0 has here, floats are ordered as their bits are
    return <uint64_t>(bits & 0x7FFFFFFF) << 32 | ~<uint32_t>row


cdef inline void replay(uint64_t* tournament, int node, uint64_t rank) noexcept nogil:
    """Change a leaf. Each node holds the higher of its two children; unlike a heap, this takes no branches."""
    tournament[node] = rank
    while node > 1:
        rank = max(rank, tournament[node ^ 1])
        node >>= 1
        tournament[node] = rank


cdef inline int find_touching(
    const float* box, const float* edges, int count, int first, int last, int* found
) noexcept nogil:
    """List the places from `first` to `last` whose boxes meet this one. Two loops, so that the first is vectorised."""
    cdef float left = box[0], top = box[1], right = box[2], bottom = box[3]
    cdef const float* lefts = edges
    cdef const float* tops = edges + count
    cdef const float* rights = edges + 2 * count
    cdef const float* bottoms = edges + 3 * count
    cdef int place, touches, total = 0
    for place in range(first, last):
        found[place] = (lefts[place] < right) & (rights[place] > left) & (tops[place] < bottom) & (bottoms[place] > top)
    for place in range(first, last):
        touches = found[place]
        found[total] = place
        total += touches
    return total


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
    cdef int row, other, place, side, hit, count = rows.size()
    if not count:
        return 0
    cdef vector[Keyed] by_left
    by_left.resize(count)
    for place in range(count):
        by_left[place] = Keyed(table[rows[place], 0], rows[place])
    # With boxes ordered by left edge, those that can touch a given box lie in one window.
    if count > FEW:
        sort(by_left.begin(), by_left.end())

    cdef vector[float] edges, reaches
    cdef vector[int] places, touching
    cdef vector[uint64_t] tournament
    edges.resize(4 * <size_t>count)
    reaches.resize(count)
    places.resize(table.shape[0])
    touching.resize(count)
    tournament.resize(2 * count)
    cdef float reach = -INFINITY
    for place in range(count):
        row = by_left[place].second
        for side in range(4):
            edges[side * count + place] = table[row, side]
        reach = larger(reach, table[row, 2])
        reaches[place] = reach
        places[row] = place
        tournament[count + place] = rank_of(scores[row], row)
    for place in range(count - 1, 0, -1):
        tournament[place] = max(tournament[2 * place], tournament[2 * place + 1])

    cdef float* lefts = edges.data()
    cdef const float* box
    cdef float overlap
    cdef int first = 0, last = count
    rows.clear()
    while tournament[1]:
        row = ~<uint32_t>tournament[1]
        rows.push_back(row)
        leaders[row] = row
        place = places[row]
        replay(tournament.data(), count + place, 0)
        edges[count + place] = INFINITY  # a settled box touches no other
        box = &table[row, 0]
        if count > FEW:
            first = upper_bound(reaches.begin(), reaches.end(), box[0]) - reaches.begin()
            last = lower_bound(lefts, lefts + count, box[2]) - lefts
        for hit in range(find_touching(box, lefts, count, first, last, touching.data())):
            place = touching[hit]
            other = by_left[place].second
            overlap = overlap_of(box, &table[other, 0])
            if not overlap > limit:
                continue
            if method == LINEAR or method == GAUSSIAN:
                scores[other] *= 1 - overlap if method == LINEAR else expf(-overlap * overlap / sigma)
                if scores[other] >= min_score:
                    replay(tournament.data(), count + place, rank_of(scores[other], other))
                    continue
            leaders[other] = row
            replay(tournament.data(), count + place, 0)
            edges[count + place] = INFINITY
    return 0


cdef int blend(
    const float[:, ::1] table, vector[int]& rows, vector[int]& leaders, float share, float[:, ::1] kept
) except -1 nogil:
    """Move each kept row to the score-weighted mean of its cluster's rows that have `share` of its score."""
    cdef int row, place, column
    cdef float pull
    cdef vector[int] places
    cdef vector[double] weights
    places.resize(table.shape[0])
    for place in range(<int>rows.size()):
        places[rows[place]] = place
        weights.push_back(table[rows[place], SCORE])
    for row in range(table.shape[0]):
        if leaders[row] < 0 or leaders[row] == row or table[row, SCORE] <= 0:
            continue
        if table[row, SCORE] < share * table[leaders[row], SCORE]:
            continue
        place = places[leaders[row]]
        weights[place] += table[row, SCORE]
        pull = table[row, SCORE] / weights[place]
        for column in range(table.shape[1]):
            if column != SCORE:
                kept[place, column] += pull * (table[row, column] - kept[place, column])
    return 0


def find_flaws(const float[:, ::1] table):
    """Whether rows of (x1, y1, x2, y2, score) hold a value that is not finite, a negative score, an inverted box."""
    cdef bint wild = False, negative = False, inverted = False
    cdef Py_ssize_t row, column
    for row in range(table.shape[0]):
        for column in range(SCORE + 1):
            wild |= not isfinite(table[row, column])
        negative |= table[row, SCORE] < 0
        inverted |= (table[row, 2] < table[row, 0]) | (table[row, 3] < table[row, 1])
    return wild, negative, inverted


def suppress(
    const float[:, ::1] table, int method, float iou, float overlap, float sigma, float min_score, float share
):
    """Take rows of (x1, y1, x2, y2, score, ...); give the kept rows, strongest first, and their indices."""
    cdef int row, place, column
    cdef vector[int] rows, leaders
    cdef vector[float] scores
    cdef bint weighted = method == LINEAR or method == GAUSSIAN
    with nogil:
        leaders.resize(table.shape[0], -1)
        scores.reserve(table.shape[0])
        rows.reserve(table.shape[0])
        for row in range(table.shape[0]):
            scores.push_back(table[row, SCORE])
            if table[row, SCORE] >= min_score:
                rows.push_back(row)
        if weighted:
            sweep(table, rows, scores, leaders, method, overlap, sigma, min_score)
        if iou < 1 or not weighted:  # no overlap is over 1, so all that is left to do then is to order the rows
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
            blend(table, rows, leaders, share, kept)
    return kept_array, indices_array
