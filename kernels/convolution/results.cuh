// Sinks that take a GEMM's points (split-K index, batch, row, column) to a convolution's result.
#pragma once
#include "convolution/placement.cuh"

// For channels in rows. The columns run through all images, and `sink` has the points
// (split-K index, group, image, channel, position).
template <class Index, class Sink> DEVICE auto by_image(Shape<Index, 2> columns, Sink sink) {
  return [=](Point<Index, 4> point, auto sums) {
    Point<Index, 2> column = columns.unravel(point[3]);
    sink(Point<Index, 5>{point[0], point[1], column[0], point[2], column[1]}, sums);
  };
}

// For a transposed convolution. Its (groups, phases, channels) are the GEMM's batches with
// `batch_lines` lines each. `sink` has the points (split-K index, image, positions, group, channel).
template <bool has_channels_last, class Index, int rank, class Sink>
DEVICE auto by_phase(Vector<Placement<Index>, rank> placements, Shape<Index, rank + 1> positions,
                     Shape<Index, rank + 2> channels, Index batch_lines, Sink sink) {
  return [=](Point<Index, 4> point, auto sums) {
    auto position = positions.unravel(point[has_channels_last ? 2 : 3]);
    auto channel = channels.unravel(point[1] * batch_lines + point[has_channels_last ? 3 : 2]);
    bool is_inside = true;
#pragma unroll
    for (int i = 0; i < rank; i++) is_inside &= placements[i].place(position[i + 1], channel[i + 1]);
    Point<Index, 2> inner{channel[0], channel[rank + 1]};
    if (is_inside) sink(join(join(Point<Index, 1>{point[0]}, position), inner), sums);
  };
}
