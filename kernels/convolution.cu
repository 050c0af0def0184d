// Convolution as an implicit GEMM. The matmul kernels multiply the weight by a matrix that is never
// in memory: it has a line for each position of the result, which holds that position's window of
// the input, tap after tap. A thread of a tile loader finds its few windows once. In each step it
// finds its tap, and copies a vector of channels from each window, or zeros for padding.
// Bound by the tensor cores, or with few channels by L2, from which each tap is read anew.
#pragma once
#include "common/warp.cuh"
#include "convolution/results.cuh"
#include "matmul/tile_loaders.cuh"

// Whether a tap lies inside the input takes one addition for all axes together. A window's `bounds`
// have two bit fields for each axis that has padding, and a tap adds its distance to one of them
// and takes it from the other. The top bit of each, its guard, is set if the tap is within that end.
template <class Index> struct WindowAxis {
  Index size, stride, padding, element_stride;
  Index reach;        // of a window, from its first tap to past its last
  Index full_phases;  // the other phases of a transposed convolution lack their first tap
  BitsOf<Index> low_unit, high_unit;    // the fields' lowest bits, or 0
  BitsOf<Index> tap_offset, tap_bounds;  // what each tap adds to those of the one before
};

template <class Index> struct Window {
  BitsOf<Index> offset;  // of its first tap; it wraps round if that is padding
  BitsOf<Index> bounds;
};

template <class T, class Index, int rank> struct Windows;

template <class T, class Index, int rank> struct WindowPanel : Panel<T, Index> {
  Windows<T, Index, rank> windows;
  Point<Index, rank + 1> batch;  // (group, phases)
  Index first_line, k_begin;

  DEVICE Window<Index> window(int line) const {
    Point<Index, rank + 1> position = windows.positions.unravel(first_line + line);
    Window<Index> window{BitsOf<Index>(position[0] * windows.image_stride), windows.guards};
#pragma unroll
    for (int i = 0; i < rank; i++) {
      const WindowAxis<Index>& axis = windows.axes[i];
      Index start = position[i + 1] * axis.stride - axis.padding;
      Index begin = min(max(-start, Index(batch[i + 1] >= axis.full_phases)), axis.reach);
      Index end = min(max(axis.size - start, Index(0)), axis.reach);
      window.offset += start * axis.element_stride;
      window.bounds += (end - 1) * axis.high_unit - begin * axis.low_unit;
    }
    return window;
  }
};

// A GEMM's operand. The input's channels are contiguous, and come in whole aligned vectors.
template <class T, class Index, int rank> struct Windows {
  using Element = T;
  const T* data;
  Index image_stride, group_stride;
  Shape<Index, rank + 1> batches;    // (groups, phases)
  Shape<Index, rank + 1> positions;  // (images, positions): the lines
  Shape<Index, rank + 1> taps;       // (taps, channels): the depth
  WindowAxis<Index> axes[rank];
  BitsOf<Index> guards;

  DEVICE WindowPanel<T, Index, rank> panel(const WorkTile<Index, 1>& work, Index first,
                                           Index lines) const {
    Point<Index, rank + 1> batch = batches.unravel(work.batch[0]);
    int depth = work.k_end - work.k_begin;
    Panel<T, Index> part{data + batch[0] * group_stride, 0, 1, int(lines), depth};
    return {part, *this, batch, first, work.k_begin};
  }
};

template <class Tile, class T, class Index, int rank, int threads, int run>
struct Cursor<Tile, WindowPanel<T, Index, rank>, threads, true, run>
    : ThreadMap<Tile, threads, true, run> {
  using Map = ThreadMap<Tile, threads, true, run>;
  using Map::lanes, Map::pitch, Map::passes;
  Windows<T, Index, rank> input;
  Window<Index> windows[passes];
  Index k, k_end;

  // The lanes of a line share the work of finding their windows. Lines past the edge, whose sums are
  // never stored, repeat the last one.
  DEVICE Cursor(WindowPanel<T, Index, rank> panel) : input(panel.windows) {
    int line = threadIdx.x / lanes, lane = threadIdx.x % lanes;
    input.data = panel.data;
    k = panel.k_begin + lane * run, k_end = panel.k_begin + panel.depth;
    this->offset = Tile::offset(line, lane * run);
#pragma unroll
    for (int first = 0; first < passes; first += lanes) {
      Window<Index> found = panel.window(min(line + (first + lane) * pitch, panel.lines - 1));
#pragma unroll
      for (int i = 0; i < lanes && first + i < passes; i++) {
        windows[first + i] = shuffle(found, i, lanes);
      }
    }
  }

  // What the thread's tap adds to each window.
  DEVICE Window<Index> tap() const {
    Point<Index, rank + 1> point = input.taps.unravel(k);
    Window<Index> tap{BitsOf<Index>(point[rank]), 0};
#pragma unroll
    for (int i = 0; i < rank; i++) {
      tap.offset += point[i] * input.axes[i].tap_offset;
      tap.bounds += point[i] * input.axes[i].tap_bounds;
    }
    return tap;
  }

  DEVICE const T* source(int pass, int = 0) const {
    return input.data + (windows[pass].offset + tap().offset);
  }

  DEVICE bool is_inside(int pass, int) const {
    return (k < k_end) & ((~(windows[pass].bounds + tap().bounds) & input.guards) == 0);
  }

  DEVICE void advance() { k += Tile::depth; }
};
