// Packs a convolution's input and weight, in one launch, so that their channels are contiguous and
// fill whole vectors. A thread gathers a few vectors of one position. Neighbouring threads take the
// two halves of a sector, and then neighbouring positions. Bound by bandwidth.
#pragma once
#include "common/access.cuh"

constexpr int pack_threads = 256, pack_steps = 4;

// A copy to a dense array of `rank` axes and then the channels, padded with zeros. For a transposed
// convolution's weight, the axes are (groups, `phased` phases, result channels, `phased` taps).
template <class T, class Index, int rank, int width, int phased> struct Packing {
  const T* source;
  T* packed;
  Shape<Index, rank + 1> shape;  // (a thread's chunks of channels, the axes)
  Index origin, strides[rank], channel_stride;
  Index channels, padded_channels, positions, threads;
  int pairs;  // 1 if two threads share each position, and 0 if it has only one vector
  Index full_phases[phased ? phased : 1];  // the others lack their first tap

  DEVICE void copy(Index thread) const {
    if (thread >= threads) return;
    Point<Index, rank + 1> point = shape.unravel(thread >> pairs);
    Index offset = origin, present = channels;
#pragma unroll
    for (int i = 0; i < rank; i++) offset += point[i + 1] * strides[i];
#pragma unroll
    for (int i = 0; i < phased; i++) {
      if (point[2 + i] >= full_phases[i] && point[3 + phased + i] == 0) present = 0;
    }
    Index first = (point[0] * 2 * pack_steps + (thread & pairs)) * width;
    T* row = packed + ((thread >> pairs) - point[0] * positions) * padded_channels;

    Vector<T, width> vectors[pack_steps] = {};
#pragma unroll
    for (int step = 0; step < pack_steps; step++) {
      Index channel = first + 2 * step * width;
      if (channel >= present) break;
#pragma unroll
      for (int i = 0; i < width; i++) {
        if (channel + i < present) vectors[step][i] = source[offset + (channel + i) * channel_stride];
      }
    }
#pragma unroll
    for (int step = 0; step < pack_steps; step++) {
      Index channel = first + 2 * step * width;
      if (channel < padded_channels) store_packed(row + channel, vectors[step]);
    }
  }
};

// Either may have no threads.
template <class Weight, class Input> DEVICE void convolution_pack(Weight weight, Input input) {
  using Index = decltype(weight.threads);
  Index weight_blocks = (weight.threads + pack_threads - 1) / pack_threads, block = blockIdx.x;
  if (block < weight_blocks) {
    weight.copy(block * pack_threads + Index(threadIdx.x));
  } else {
    input.copy((block - weight_blocks) * pack_threads + Index(threadIdx.x));
  }
}
