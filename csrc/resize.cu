// Scales a frame bilinearly into a corner of the network's input, and pads the rest with black.
// After a change, run csrc/make_ptx.sh: the package ships the PTX, so that no user needs nvcc.

// The two rows or columns that an output pixel lies between, and the second's share in 2048ths.
struct Tap {
    int first, second, share;
};

__device__ int between(const unsigned char* row, int first, int second, int share) {
    return (row[first] * (2048 - share) + row[second] * share) >> 4;
}

// A thread writes a pixel. `taps` has one for each scaled row, then one for each scaled column.
// `blue` is that colour's channel in the frame, and `step` leads on to green and red: 1, -1, or 0 for grey.
extern "C" __global__ void fit(
    const Tap* taps, const unsigned char* rows, unsigned char* input, int width, int channels, int blue, int step,
    int scaled_height, int scaled_width, int padded_height, int padded_width
) {
    const int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= padded_width || y >= padded_height) return;
    unsigned char* pixel = input + 3 * (y * padded_width + x);
    if (x >= scaled_width || y >= scaled_height) {
        pixel[0] = pixel[1] = pixel[2] = 0;
        return;
    }
    const Tap down = taps[y], across = taps[scaled_height + x];
    const unsigned char* upper = rows + (long long)down.first * width * channels;
    const unsigned char* lower = rows + (long long)down.second * width * channels;
    for (int colour = 0; colour < 3; ++colour) {
        const int channel = blue + colour * step;
        const int left = across.first * channels + channel, right = across.second * channels + channel;
        // Bits are dropped where OpenCV drops them, so that the network sees the same bytes either way.
        const int above = between(upper, left, right, across.share) * (2048 - down.share) >> 16;
        const int below = between(lower, left, right, across.share) * down.share >> 16;
        pixel[colour] = (above + below + 2) >> 2;
    }
}
