"""Moving a frame's bytes, where OpenCV and ONNX Runtime take several times as long."""

from libc.stdint cimport uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy

cdef enum:
    PATCH = 4
    RUN = 3 * PATCH  # the bytes in one row of a patch

cdef extern from *:
    void prefetch "__builtin_prefetch"(const void*) noexcept nogil

PATCH_SIDE = PATCH


def cut_patches(const uint8_t[:, :, :, ::1] frames, uint8_t[::1] patches):
    """Write (N, H, W, 3) frames in the order (N, H / 4, W / 4, 48): each 4x4 patch's bytes together, row by row."""
    cdef Py_ssize_t band, column, row, width = 3 * frames.shape[2]
    cdef const uint8_t* source = &frames[0, 0, 0, 0]
    cdef const uint8_t* ahead = source + PATCH * width
    cdef uint8_t* target = &patches[0]
    with nogil:
        for band in range(frames.shape[0] * frames.shape[1] // PATCH):
            for column in range(width // RUN):
                # Four short rows at once defeat the processor's own look-ahead, so the next band is fetched in order.
                prefetch(ahead)
                prefetch(target + PATCH * width)
                ahead += PATCH * RUN
                for row in range(PATCH):
                    memcpy(target + row * RUN, source + row * width, RUN)
                source += RUN
                target += PATCH * RUN
            source += (PATCH - 1) * width


cdef inline uint64_t spread(const uint8_t* pixel) noexcept nogil:
    """Four bytes, each in 16 bits of its own, so that sums do not carry between them."""
    cdef uint32_t word
    memcpy(&word, pixel, 4)
    return (word | <uint64_t>word << 24) & 0x00FF00FF00FF00FFULL


def shrink(const uint8_t[:, :, ::1] frame, uint8_t[:, :, :] target):
    """Bilinear shrinking of three channels by a whole factor of three or more. The target's rows may be apart.

    Each sample then falls on a pixel if the factor is odd, and midway between four if it is even.
    """
    cdef Py_ssize_t row, column, last = target.shape[1] - 1, factor = frame.shape[0] // target.shape[0]
    cdef Py_ssize_t first = (factor - 1) // 2, below = frame.strides[0], step = 3 * factor
    cdef const uint8_t* source
    cdef uint8_t* pixel
    cdef uint64_t sums
    cdef uint32_t word
    with nogil:
        for row in range(target.shape[0]):
            source, pixel = &frame[row * factor + first, first, 0], &target[row, 0, 0]
            for column in range(last + 1):
                # The processor does not foresee the leap over the rows that are skipped.
                prefetch(source + factor * below)
                if factor % 2:
                    memcpy(&word, source, 4)
                else:
                    prefetch(source + (factor + 1) * below)
                    sums = spread(source) + spread(source + 3) + spread(source + below) + spread(source + below + 3)
                    sums = (sums + 0x0002000200020002ULL) >> 2 & 0x00FF00FF00FF00FFULL
                    word = <uint32_t>(sums | sums >> 24)
                if column < last:  # one store; the next pixel overwrites its fourth byte
                    memcpy(pixel, &word, 4)
                else:
                    memcpy(pixel, &word, 3)
                source += step
                pixel += 3
