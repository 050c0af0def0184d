// Direct convolution, for groups of few channels, as in a depthwise one. A thread computes a small
// tile of positions in a few channels. Up to two axes are strips, whose taps are unrolled, so that
// the thread loads each element of its window once for all the taps that use it. It loops over the
// other axes' taps and the group's channels. Neighbouring threads share their windows' edges
// through L1. Bound by bandwidth for a small depthwise weight, and else by issue.
#pragma once
#include "convolution/placement.cuh"

constexpr int direct_threads = 128;
constexpr int direct_promotion_steps = 256;

// `length` neighbouring positions. Their window is loaded from `shift` elements before its start.
template <class Index, int length_, int taps_, int stride_, int dilation, int shift> struct Strip {
  static constexpr int length = length_, taps = taps_, stride = stride_;
  static constexpr int window = shift + (length - 1) * stride + (taps - 1) * dilation + 1;
  Index size, padding, positions;
  Index input_stride, weight_stride, result_stride;

  DEVICE Index start(Index position) const { return position * stride - padding - shift; }
  DEVICE bool has(Index element) const { return BitsOf<Index>(element) < BitsOf<Index>(size); }
  static DEVICE constexpr int element(int i, int tap) { return shift + i * stride + tap * dilation; }
};

// An axis whose taps are a loop. Threads count through its (positions, phases).
template <class Index> struct LoopAxis {
  Index size, taps, stride, padding, dilation;
  Index input_stride, weight_stride, result_stride;
  Divisor<Index> phases, placement_stride;
  Index full_phases, phase_stride;  // the other phases lack their first tap
  Placement<Index> placement;
};

template <class Index> struct Channels {
  Divisor<Index> results;  // of a group
  Index inputs;            // likewise
  Index input_stride, group_input_stride, image_input_stride;
  Index weight_origin, weight_stride, result_weight_stride, group_weight_stride;
  Index result_stride, image_result_stride;
};

// A Load or Store of one axis, from another start.
template <class Tensor, class Index> DEVICE Tensor moved(Tensor tensor, Index offset) {
  tensor.data += offset;
  return tensor;
}

// A thread has `width` channels. They have `lanes` inputs: one each, or one between them. The input
// is contiguous across. With one lane, `run` neighbours there may be loaded and stored at once.
template <class T, int width, int lanes, int run, class Down, class Across> struct DirectTile {
  using Acc = Widened<T>;
  Vector<Acc, width> sums[Down::length][Across::length] = {};

  template <class Index, class Input, class Weight>
  DEVICE void add(const Down& down, const Across& across, Index row, Index column, Input input,
                  Index offset, Weight weight) {
    constexpr Point<Index, 1> origin{};
    constexpr int runs = (Across::window + run - 1) / run;
    Index first = across.start(column);
    using Loaded = Vector<T, run * lanes>;
    Packet<sizeof(Loaded)> window[Down::window][runs] = {};  // or 16-bit elements are repacked
#pragma unroll
    for (int y = 0; y < Down::window; y++) {
      Input line = moved(input, offset + (down.start(row) + y) * down.input_stride + first);
#pragma unroll
      for (int x = 0; x < runs; x++) {
        if (down.has(down.start(row) + y) & across.has(first + x * run)) {
          Loaded values = moved(line, x * run)(origin, Width<run * lanes>{});
          window[y][x] = bit_cast<Packet<sizeof(Loaded)>>(values);
        }
      }
    }
#pragma unroll
    for (int tap = 0; tap < Down::taps * Across::taps; tap++) {
      int tap_down = tap / Across::taps, tap_across = tap % Across::taps;
      Index to_tap = tap_down * down.weight_stride + tap_across * across.weight_stride;
      auto factors = convert_all<Acc>(moved(weight, to_tap)(origin, Width<width>{}));
#pragma unroll
      for (int place = 0; place < Down::length * Across::length; place++) {
        int i = place / Across::length, j = place % Across::length;
        int y = Down::element(i, tap_down), x = Across::element(j, tap_across);
#pragma unroll
        for (int lane = 0; lane < width; lane++) {
          Acc value = widen(bit_cast<Loaded>(window[y][x / run])[x % run + lane % lanes]);
          sums[i][j][lane] = fma(value, factors[lane], sums[i][j][lane]);
        }
      }
    }
  }

  // Adds its sums to those of `totals`, and starts afresh.
  DEVICE void promote(DirectTile& totals) {
#pragma unroll
    for (int place = 0; place < Down::length * Across::length; place++) {
      int i = place / Across::length, j = place % Across::length;
      totals.sums[i][j] = each([](Acc a, Acc b) { return a + b; }, totals.sums[i][j], sums[i][j]);
      sums[i][j] = {};
    }
  }

  template <class Index, class Result>
  DEVICE void write(const Down& down, const Across& across, Index row, Index column,
                    Vector<Acc, width> bias, Index channel_stride, Result result) const {
    static_assert(Across::length == run);
    constexpr Point<Index, 1> origin{};
#pragma unroll
    for (int i = 0; i < Down::length; i++) {
      if (row + i >= down.positions) break;
      Result line = moved(result, (row + i) * down.result_stride + column);
      if constexpr (run == 1) {
        line(origin, each([](Acc a, Acc b) { return a + b; }, sums[i][0], bias));
      } else {
#pragma unroll
        for (int lane = 0; lane < width; lane++) {
          Vector<Acc, run> values;
#pragma unroll
          for (int j = 0; j < run; j++) values[j] = sums[i][j][lane] + bias[lane];
          moved(line, lane * channel_stride)(origin, values);
        }
      }
    }
  }
};

template <class Index> struct LoopStart { Index element, tap; };

// Calls add(input offset, weight offset) for each tap of the axes from `first` on that is no padding.
template <int first, int rank, class Index, int n, class Add>
DEVICE void for_each_tap(const Vector<LoopAxis<Index>, n>& axes, const LoopStart<Index> (&starts)[n],
                         Index input, Index weight, Add add) {
  if constexpr (first == rank) {
    add(input, weight);
  } else {
    const LoopAxis<Index>& axis = axes[first];
#pragma unroll 1
    for (Index tap = starts[first].tap; tap < axis.taps; tap++) {
      Index element = starts[first].element + tap * axis.dilation;
      if (BitsOf<Index>(element) >= BitsOf<Index>(axis.size)) continue;
      for_each_tap<first + 1, rank>(axes, starts, input + element * axis.input_stride,
                                    weight + tap * axis.weight_stride, add);
    }
  }
}

// Threads count through (images, strips down, the `rank` looped axes, strips across), with the
// channels after the images or last of all.
template <class T, int width, int lanes, int rank, bool has_channels_last, bool has_phases,
          bool has_one_input, bool promotes, class Index, class Down, class Across, int n,
          class Input, class Weight, class Bias, class Result>
DEVICE void convolution_direct(Shape<Index, rank + 4> shape, Index threads, Channels<Index> channels,
                               Down down, Across across, Vector<LoopAxis<Index>, n> axes,
                               Input input, Weight weight, Bias bias, Result result) {
  Index thread = Index(blockIdx.x) * direct_threads + Index(threadIdx.x);
  if (thread >= threads) return;
  Point<Index, rank + 4> point = shape.unravel(thread);
  constexpr int spatial = has_channels_last ? 1 : 2;
  Index row = point[spatial] * Down::length, column = point[spatial + rank + 1] * Across::length;
  Index channel = point[has_channels_last ? rank + 3 : 1] * width;
  Index group = channels.results.quotient(channel), in_group = channel - group * channels.results.value;

  Index input_offset = point[0] * channels.image_input_stride + group * channels.group_input_stride;
  Index weight_offset = channels.weight_origin + group * channels.group_weight_stride +
                        in_group * channels.result_weight_stride;
  Index result_offset = point[0] * channels.image_result_stride + channel * channels.result_stride;
  LoopStart<Index> starts[n] = {};
#pragma unroll
  for (int i = 0; i < rank; i++) {
    const LoopAxis<Index>& axis = axes[i];
    Index position = point[spatial + 1 + i], phase = 0;
    if constexpr (has_phases) {
      Index counted = axis.phases.quotient(position);
      phase = position - counted * axis.phases.value;
      // A later phase reaches the same part of the result from earlier positions.
      position = counted - axis.placement_stride.quotient(phase * axis.placement.dilation);
    }
    starts[i].element = position * axis.stride - axis.padding;
    if constexpr (has_phases) {
      starts[i].tap = phase >= axis.full_phases;
      weight_offset += phase * axis.phase_stride;
      if (!axis.placement.place(position, phase)) return;
    }
    result_offset += position * axis.result_stride;
  }

  using Tile = DirectTile<T, width, lanes, Across::length, Down, Across>;
  Tile tile, totals;
  u32 steps = 0;
  auto add = [&](Index from_input, Index from_weight) {
    tile.add(down, across, row, column, input, from_input, moved(weight, from_weight));
    if constexpr (promotes) {
      if (++steps % direct_promotion_steps == 0) tile.promote(totals);
    }
  };
  Index inputs_left = channels.inputs;
#pragma unroll 1
  do {
    for_each_tap<0, rank>(axes, starts, input_offset, weight_offset, add);
    input_offset += channels.input_stride, weight_offset += channels.weight_stride;
  } while (!has_one_input && --inputs_left > 0);
  if constexpr (promotes) totals.promote(tile);
  auto added = convert_all<Widened<T>>(bias(Point<Index, 1>{channel}, Width<width>{}));
  tile.write(down, across, row, column, added, channels.result_stride, moved(result, result_offset));
}
