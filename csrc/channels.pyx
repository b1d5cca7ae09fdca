"""What every window of a pyramid level shares: integral images, HOG cells and binary patterns."""

from libc.math cimport sqrtf
from libc.stdint cimport int16_t, int32_t, uint8_t, uint16_t, uint32_t
from libcpp.algorithm cimport fill
from libcpp.vector cimport vector

import numpy as np

cdef enum:
    # The integral images, in order: L, U, V, the gradient's strength, its six orientations, LBP, and L squared.
    STRENGTH = 3
    ORIENTED = 4
    BRIGHTER = 10
    SQUARED = 11
    CHANNELS = 12
    BINS = 18
    SLOTS = 20  # the last bin's neighbour has a slot of its own, and is folded into the first later
    HOG = 28
    LBP_MARGIN = 2  # grey levels; under it, a difference is a camera's or a codec's noise

cdef float CLIP = 0.2
cdef float FAINTEST = 1e8  # added to a block's energy, so that a flat block's noise is not amplified


cdef packed struct Vote:
    uint8_t bin
    uint8_t orientation
    uint16_t strength
    uint16_t lower
    uint16_t upper


cdef void steepest(const uint8_t* row, Py_ssize_t pitch, Py_ssize_t width, int32_t* best, int32_t* key) noexcept nogil:
    """Where this plane's gradient beats `best`, put its index in the table of votes into `key`."""
    cdef Py_ssize_t x
    cdef int16_t dx, dy
    cdef int32_t squared, index
    for x in range(width):
        dx, dy = row[x + 1] - row[x - 1], row[x + pitch] - row[x - pitch]
        squared, index = dx * dx + dy * dy, (dy + 255) * 511 + dx + 255
        key[x] = key[x] + ((index - key[x]) & -<int32_t>(squared > best[x]))
        best[x] = max(squared, best[x])


cdef void compare_neighbours(
    const uint8_t* row, Py_ssize_t pitch, Py_ssize_t width, uint8_t* patterns, uint8_t* counts
) noexcept nogil:
    cdef Py_ssize_t[8] ring = [-pitch - 1, -pitch, -pitch + 1, 1, pitch + 1, pitch, pitch - 1, -1]
    cdef Py_ssize_t x, step
    cdef const uint8_t* neighbours
    cdef uint8_t brighter
    fill(patterns, patterns + width, 0)
    fill(counts, counts + width, 0)
    for step in range(8):
        neighbours = row + ring[step]
        for x in range(width):
            brighter = <uint8_t>(max(neighbours[x], row[x]) - row[x]) > <uint8_t>LBP_MARGIN
            patterns[x] = patterns[x] + patterns[x] + brighter
            counts[x] += brighter


cdef void integrate(const uint32_t* cells, Py_ssize_t count, const uint32_t* above, uint32_t* out) noexcept nogil:
    # Sums may wrap around: the differences that are taken of them stay exact.
    cdef uint32_t[CHANNELS] running
    cdef Py_ssize_t x, channel
    for channel in range(CHANNELS):
        running[channel] = out[channel] = 0
    for x in range(count):
        above += CHANNELS
        out += CHANNELS
        for channel in range(CHANNELS):
            running[channel] += cells[x * CHANNELS + channel]
        for channel in range(CHANNELS):
            out[channel] = above[channel] + running[channel]


def measure(const uint8_t[:, :, ::1] planes, const Vote[::1] votes):
    """From (3, H + 2, W + 2) LUV planes, where 8 divides H and W, and the votes of all 511 x 511 gradients.

    Gives integral images over cells of 2 x 2 pixels, orientation histograms of 4 x 4 pixels, and each pixel's pattern.
    """
    cdef Py_ssize_t height = planes.shape[1] - 2, width = planes.shape[2] - 2, pitch = planes.shape[2]
    results = (
        np.empty((height // 2 + 1, width // 2 + 1, CHANNELS), np.uint32),
        np.zeros((height // 4, width // 4, SLOTS), np.int32),
        np.empty((height, width), np.uint8),
    )
    results[0][0] = 0
    cdef uint32_t[:, :, ::1] integrals = results[0]
    cdef int32_t[:, :, ::1] histograms = results[1]
    cdef uint8_t[:, ::1] patterns = results[2]
    cdef vector[int32_t] best = vector[int32_t](width), keys = vector[int32_t](width)
    cdef vector[uint8_t] counts = vector[uint8_t](2 * width)
    cdef vector[uint32_t] cells = vector[uint32_t](width // 2 * CHANNELS)
    cdef Py_ssize_t x, y, top, plane
    cdef const uint8_t* pixel
    cdef uint32_t* cell
    cdef int32_t* histogram
    cdef Vote vote

    with nogil:
        for top in range(0, height, 2):
            fill(cells.begin(), cells.end(), 0)
            for y in range(top, top + 2):
                fill(best.begin(), best.end(), -1)
                for plane in range(3):
                    steepest(&planes[plane, y + 1, 1], pitch, width, best.data(), keys.data())
                compare_neighbours(&planes[0, y + 1, 1], pitch, width, &patterns[y, 0], &counts[(y - top) * width])
                histogram = &histograms[y // 4, 0, 0]
                for x in range(width):
                    vote = votes[keys[x]]
                    histogram[(x >> 2) * SLOTS + vote.bin] += vote.lower
                    histogram[(x >> 2) * SLOTS + vote.bin + 1] += vote.upper
                    cells[(x >> 1) * CHANNELS + ORIENTED + vote.orientation] += vote.strength
            for x in range(0, width, 2):
                cell = &cells[(x >> 1) * CHANNELS]
                for plane in range(3):
                    pixel = &planes[plane, top + 1, x + 1]
                    cell[plane] = pixel[0] + pixel[1] + pixel[pitch] + pixel[pitch + 1]
                for plane in range(ORIENTED, BRIGHTER):
                    cell[STRENGTH] += cell[plane]
                cell[BRIGHTER] = counts[x] + counts[x + 1] + counts[width + x] + counts[width + x + 1]
                cell[SQUARED] = cell[0] * cell[0]
            integrate(cells.data(), width // 2, &integrals[top // 2, 0, 0], &integrals[top // 2 + 1, 0, 0])
    return results


cdef float gather_cell(
    const int32_t[:, :, ::1] histograms, Py_ssize_t row, Py_ssize_t column, float* out
) noexcept nogil:
    """A cell's 18 signed and 9 unsigned bins, under a tent that reaches 4 pixels past it. Gives its energy."""
    cdef int32_t[4] tent = [1, 3, 3, 1]
    cdef int32_t[SLOTS] total
    cdef const int32_t* part
    cdef Py_ssize_t y, x, slot
    cdef float energy = 0
    fill(&total[0], &total[0] + SLOTS, 0)
    for y in range(4):
        for x in range(4):
            part = &histograms[
                min(max(2 * row + y - 1, 0), histograms.shape[0] - 1),
                min(max(2 * column + x - 1, 0), histograms.shape[1] - 1),
                0,
            ]
            for slot in range(SLOTS):
                total[slot] += tent[y] * tent[x] * part[slot]
    total[0] += total[BINS]
    for slot in range(BINS):
        out[slot] = total[slot]
    for slot in range(BINS // 2):
        out[BINS + slot] = out[slot] + out[BINS // 2 + slot]
        energy += out[BINS + slot] * out[BINS + slot]
    return energy


def hog_cells(const int32_t[:, :, ::1] histograms):
    """28 bytes for each cell of 8 x 8 pixels but the outermost: 27 bins, normalised by four blocks, and their sum."""
    cdef Py_ssize_t rows = histograms.shape[0] // 2, columns = histograms.shape[1] // 2, y, x, slot, block, top, left
    result = np.empty((rows - 2, columns - 2, HOG), np.uint8)
    cdef uint8_t[:, :, ::1] out = result
    cdef float[:, :, ::1] cells = np.zeros((rows, columns, HOG), np.float32)
    cdef float[:, ::1] energy = np.empty((rows, columns), np.float32)
    cdef float[HOG] clipped
    cdef float scale
    cdef const float* cell

    with nogil:
        for y in range(rows):
            for x in range(columns):
                energy[y, x] = gather_cell(histograms, y, x, &cells[y, x, 0])
        for y in range(rows - 2):
            for x in range(columns - 2):
                cell = &cells[y + 1, x + 1, 0]
                fill(&clipped[0], &clipped[0] + HOG, 0)
                for block in range(4):
                    top, left = y + block // 2, x + block % 2
                    scale = energy[top, left] + energy[top, left + 1] + energy[top + 1, left]
                    scale = 1 / (CLIP * sqrtf(scale + energy[top + 1, left + 1] + FAINTEST))
                    for slot in range(HOG):
                        clipped[slot] += min(cell[slot] * scale, <float>1)
                for slot in range(BINS, HOG - 1):
                    clipped[HOG - 1] += clipped[slot] / (BINS // 2)
                for slot in range(HOG):
                    out[y, x, slot] = <uint8_t>(clipped[slot] * <float>63.75 + <float>0.5)
    return result


def correlate(const uint8_t[:, :, ::1] cells, const int16_t[:, :, ::1] weights):
    """The dot product of `weights` with every window of cells."""
    cdef Py_ssize_t y, x, row, index, run = weights.shape[1] * weights.shape[2]
    result = np.empty((cells.shape[0] - weights.shape[0] + 1, cells.shape[1] - weights.shape[1] + 1), np.int32)
    cdef int32_t[:, ::1] scores = result
    cdef const int16_t[:, :, ::1] wide = np.asarray(cells, np.int16)  # processors multiply and add 16-bit pairs at once
    cdef const int16_t* values
    cdef const int16_t* factors
    cdef int32_t total

    with nogil:
        for y in range(scores.shape[0]):
            for x in range(scores.shape[1]):
                total = 0
                for row in range(weights.shape[0]):
                    values, factors = &wide[y + row, x, 0], &weights[row, 0, 0]
                    for index in range(run):
                        total += values[index] * factors[index]
                scores[y, x] = total
    return result
