"""DSAEN's features of 128 x 64 windows, as bytes, from a level's channels."""

from libc.math cimport fabsf, sqrt, sqrtf
from libc.stdint cimport int32_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

cdef enum:
    STRENGTH = 3
    BRIGHTER = 10
    SQUARED = 11
    CHANNELS = 12
    ROWS = 64  # of 2 x 2 pixels, in a window
    COLUMNS = 32
    HOG_ROWS = 14
    HOG_RUN = 6 * 28
    LBP_BINS = 59
    LBP_SIDE = 16
    LARGEST_PART = 25
    COMMON_AREA = 3600  # the area of every part, at most 5 x 5 cells, divides it

cdef int32_t[LARGEST_PART + 1] OVER_AREA
cdef uint8_t[256] UNIFORM_BIN
cdef uint8_t[LBP_SIDE * LBP_SIDE + 1] ROOT_OF_SHARE


cdef void fill_tables():
    uniform = [code for code in range(256) if bin(code ^ (code >> 1 | (code & 1) << 7)).count("1") <= 2]
    for code in range(256):
        UNIFORM_BIN[code] = uniform.index(code) if code in uniform else LBP_BINS - 1
    for count in range(LBP_SIDE * LBP_SIDE + 1):
        ROOT_OF_SHARE[count] = min(int(32 * sqrt(count) + 0.5), 255)  # a quarter of the pixels fills the byte
    for area in range(1, LARGEST_PART + 1):
        OVER_AREA[area] = COMMON_AREA // area


fill_tables()


cdef struct Window:
    const uint32_t* corner
    Py_ssize_t pitch
    float[CHANNELS] mean
    float[CHANNELS] gain


cdef inline uint32_t sum_of(const Window* window, const int32_t* patch) noexcept nogil:
    """A patch is x, y, width, height and channel."""
    cdef const uint32_t* top = window.corner + patch[1] * window.pitch + patch[0] * CHANNELS + patch[4]
    cdef const uint32_t* bottom = top + patch[3] * window.pitch
    cdef Py_ssize_t right = patch[2] * CHANNELS
    return bottom[right] - bottom[0] - top[right] + top[0]


cdef inline float mean_of(const Window* window, const int32_t* patch) noexcept nogil:
    return <float>sum_of(window, patch) / <float>(patch[2] * patch[3])


cdef void normalise(Window* window) noexcept nogil:
    """Each channel's mean over the window, and the gain that makes its spread about one."""
    cdef int32_t[5] whole = [0, 0, COLUMNS, ROWS, 0]
    cdef int32_t channel
    for channel in range(CHANNELS):
        whole[4] = channel
        window.mean[channel] = mean_of(window, whole)
    window.gain[0] = 1 / (sqrtf(max(window.mean[SQUARED] - window.mean[0] * window.mean[0], 0)) + 32)
    window.gain[1] = window.gain[2] = 1 / 48.0
    window.gain[STRENGTH] = 2.5 / (window.mean[STRENGTH] + 32)
    for channel in range(STRENGTH + 1, BRIGHTER):
        window.gain[channel] = 2 * window.gain[STRENGTH]
    window.gain[BRIGHTER] = 1 / 3.0


cdef uint8_t* differences(const Window* window, const int32_t[:, :, ::1] pairs, uint8_t* out) noexcept nogil:
    cdef Py_ssize_t index
    cdef const int32_t* first
    cdef const int32_t* second
    cdef float change
    for index in range(pairs.shape[0]):
        first, second = &pairs[index, 0, 0], &pairs[index, 1, 0]
        change = (mean_of(window, first) - window.mean[first[4]]) * window.gain[first[4]]
        change -= (mean_of(window, second) - window.mean[second[4]]) * window.gain[second[4]]
        out[index] = <uint8_t>(128 + <float>127.5 * change / (fabsf(change) + 1))
    return out + pairs.shape[0]


cdef inline int32_t below(int32_t limit, uint64_t* state) noexcept nogil:
    """A random number, from Knuth's linear congruential generator."""
    state[0] = state[0] * 6364136223846793005ULL + 1442695040888963407ULL
    return (state[0] >> 32) * limit >> 32


cdef inline void order(int32_t* larger, int32_t* smaller) noexcept nogil:
    larger[0], smaller[0] = max(larger[0], smaller[0]), min(larger[0], smaller[0])


cdef inline float pool(const Window* window, const int32_t* parts, uint64_t* state) noexcept nogil:
    """One of four parts' means, each rank half as likely as the one above; without `state`, the expected value."""
    # In whole numbers, ties are exact and sorting needs no branch.
    cdef int32_t[4] means
    cdef int32_t rank, weight = 8, total = 0, expected = 0
    cdef int32_t[4] reach
    for rank in range(4):
        means[rank] = sum_of(window, parts + 5 * rank) * OVER_AREA[parts[5 * rank + 2] * parts[5 * rank + 3]]
    order(&means[0], &means[1])
    order(&means[2], &means[3])
    order(&means[0], &means[2])
    order(&means[1], &means[3])
    order(&means[1], &means[2])
    for rank in range(4):
        if rank:
            weight >>= means[rank] < means[rank - 1]  # equal values share a rank
        total += weight
        reach[rank] = total
        expected += weight * means[rank]
    if state == NULL:
        return <float>expected / <float>(total * COMMON_AREA)
    cdef int32_t draw = below(total, state)
    return <float>means[<int>(draw >= reach[0]) + <int>(draw >= reach[1]) + <int>(draw >= reach[2])] / COMMON_AREA


cdef uint8_t* asymmetries(
    const Window* window, const int32_t[:, :, ::1] parts, uint64_t* state, uint8_t* out
) noexcept nogil:
    cdef Py_ssize_t index
    cdef float change
    for index in range(parts.shape[0]):
        change = pool(window, &parts[index, 0, 0], state)
        change = fabsf(change - pool(window, &parts[index, 4, 0], state)) * window.gain[parts[index, 0, 4]]
        out[index] = <uint8_t>(255 * change / (change + 1) + <float>0.5)
    return out + parts.shape[0]


cdef void pattern_histograms(const uint8_t* corner, Py_ssize_t pitch, uint8_t* out) noexcept nogil:
    """Eight rows of three squares, over the window's middle 48 columns."""
    cdef int32_t[3][LBP_BINS] counts
    cdef Py_ssize_t band, square, y, x, slot
    cdef const uint8_t* row
    for band in range(8):
        memset(counts, 0, sizeof(counts))
        for y in range(LBP_SIDE):
            row = corner + (band * LBP_SIDE + y) * pitch + 8
            for x in range(LBP_SIDE):
                for square in range(3):
                    counts[square][UNIFORM_BIN[row[square * LBP_SIDE + x]]] += 1
        for square in range(3):
            for slot in range(LBP_BINS):
                out[(band * 3 + square) * LBP_BINS + slot] = ROOT_OF_SHARE[counts[square][slot]]


def describe(
    const uint32_t[:, :, ::1] integrals,
    const uint8_t[:, :, ::1] hog,
    const uint8_t[:, ::1] patterns,
    const Py_ssize_t[:, ::1] corners,
    const int32_t[:, :, ::1] side_inner,
    const int32_t[:, :, ::1] symmetry,
    const int32_t[:, :, ::1] cross_channel,
    uint64_t seed,
    uint8_t[:, ::1] features,
):
    """Fill a row of `features` for each corner (row and column, in steps of 8 pixels). Seed 0 pools without chance."""
    cdef Window window
    cdef Py_ssize_t index, row, column, line
    cdef uint64_t* state = &seed if seed else NULL
    cdef uint8_t* out
    window.pitch = integrals.shape[1] * CHANNELS

    with nogil:
        for index in range(corners.shape[0]):
            row, column = corners[index, 0], corners[index, 1]
            window.corner = &integrals[4 * row, 4 * column, 0]
            normalise(&window)
            out = differences(&window, side_inner, &features[index, 0])
            out = asymmetries(&window, symmetry, state, out)
            out = differences(&window, cross_channel, out)
            for line in range(HOG_ROWS):
                memcpy(out + line * HOG_RUN, &hog[row + line, column, 0], HOG_RUN)
            pattern_histograms(&patterns[8 * row, 8 * column], patterns.shape[1], out + HOG_ROWS * HOG_RUN)
