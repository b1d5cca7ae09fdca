"""Anchor decoding: raw predictions to a table of candidates in the frame's pixels."""

from libc.math cimport expf
from libcpp.vector cimport vector

import numpy as np

cdef float MAX_EXPONENT = 8  # 3,000 times the anchor: beyond any frame, and far from overflow


cdef inline float sigmoid(float logit) noexcept nogil:
    return 1 / (1 + expf(-logit))


cdef inline float clip(float value, float limit) noexcept nogil:
    # NaN passes through, so that the caller's emptiness test drops the box.
    return 0 if value < 0 else limit if value > limit else value


cdef inline float half_side(float anchor_size, float exponent) noexcept nogil:
    return anchor_size * expf(MAX_EXPONENT if exponent > MAX_EXPONENT else exponent) / 2


def decode(
    const float[:, ::1] predictions,
    const float[:, :] anchors,
    float min_logit,
    bint side_distance,
    float centre_variance,
    float size_variance,
    Py_ssize_t landmarks,
    float scale_x,
    float scale_y,
    float width,
    float height,
):
    """Rows of (logit, box, landmarks, other logits) become (x1, y1, x2, y2, score, landmarks, probabilities)."""
    cdef vector[Py_ssize_t] survivors
    cdef Py_ssize_t index, column, count = 0, columns = predictions.shape[1]
    cdef float x, y, size, step, x1, y1, x2, y2, half_width, half_height
    cdef const float* raw
    cdef float* row

    with nogil:
        for index in range(predictions.shape[0]):
            if predictions[index, 0] >= min_logit:
                survivors.push_back(index)
    result = np.empty((survivors.size(), columns), np.float32)
    cdef float[:, ::1] table = result

    with nogil:
        for index in survivors:
            raw, row = &predictions[index, 0], &table[count, 0]
            x, y, size = anchors[index, 0], anchors[index, 1], anchors[index, 2]
            step = size * centre_variance
            if side_distance:
                x1, y1, x2, y2 = x - raw[1] * step, y - raw[2] * step, x + raw[3] * step, y + raw[4] * step
            else:
                half_width = half_side(size, raw[3] * size_variance)
                half_height = half_side(size, raw[4] * size_variance)
                x1, x2 = x + raw[1] * step - half_width, x + raw[1] * step + half_width
                y1, y2 = y + raw[2] * step - half_height, y + raw[2] * step + half_height
            row[0], row[2] = clip(x1 * scale_x, width), clip(x2 * scale_x, width)
            row[1], row[3] = clip(y1 * scale_y, height), clip(y2 * scale_y, height)
            if not (row[2] > row[0] and row[3] > row[1]):
                continue  # wholly in the padding
            row[4] = sigmoid(raw[0])
            for column in range(5, 5 + 2 * landmarks, 2):
                row[column] = (x + raw[column] * step) * scale_x
                row[column + 1] = (y + raw[column + 1] * step) * scale_y
            for column in range(5 + 2 * landmarks, columns):
                row[column] = sigmoid(raw[column])
            count += 1
    return result[:count]
