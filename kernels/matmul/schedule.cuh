// The tile scheduler. A work tile is one tile of one result matrix, over one split-K range.
#pragma once
#include "common/access.cuh"

// `rank` counts the batch axes, of which there is at least one.
template <class Index, int rank> struct WorkTile {
  Index split_k_index;  // which range of K
  Point<Index, rank> batch;
  Index row, column;    // of the tile's first element
  Index rows, columns;  // of the tile, less what hangs over the result's edge
  Index k_begin, k_end;

  // Where a sink finds an element of the tile.
  DEVICE Point<Index, rank + 3> point(int tile_row, int tile_column) const {
    Point<Index, 2> element{row + tile_row, column + tile_column};
    return join(join(Point<Index, 1>{split_k_index}, batch), element);
  }
};

// Grouped rasterisation, so that concurrent tiles share operands in L2: they are numbered down a
// band of a few tile rows, then across it, and then come the next band, matrix and range of K.
template <class Index, int rank, int tile_rows, int tile_columns> struct Schedule {
  Shape<Index, rank + 2> shape;  // (split_k, batch axes, tiles of a matrix)
  Divisor<Index> band_tiles, band_height, last_band_height;
  Index last_band;
  Index rows, columns, depth;
  Index split_k_depth;
  Index work_tiles;

  DEVICE WorkTile<Index, rank> work_tile(Index number) const {
    Point<Index, rank + 2> place = shape.unravel(number);
    Index band = band_tiles.quotient(place[rank + 1]);
    Index in_band = place[rank + 1] - band * band_tiles.value;
    Divisor<Index> height = band == last_band ? last_band_height : band_height;
    Index across = height.quotient(in_band), down = in_band - across * height.value;

    WorkTile<Index, rank> work;
    work.split_k_index = place[0];
#pragma unroll
    for (int axis = 0; axis < rank; axis++) work.batch[axis] = place[axis + 1];
    work.row = (band * band_height.value + down) * tile_rows;
    work.column = across * tile_columns;
    work.rows = min(rows - work.row, Index(tile_rows));
    work.columns = min(columns - work.column, Index(tile_columns));
    work.k_begin = work.split_k_index * split_k_depth;
    work.k_end = work.k_begin + min(depth - work.k_begin, split_k_depth);
    return work;
  }

  DEVICE bool splits_k() const { return split_k_depth < depth; }

  // A sink to an array of (split-K ranges, batch axes, rows, columns).
  template <class T> DEVICE auto dense_store(T* data) const {
    Store<T, Access::packed, Index, rank + 3> store{data};
    store.strides[rank + 1] = columns;
    store.strides[rank] = rows * columns;
#pragma unroll
    for (int axis = rank - 1; axis >= 0; axis--) {
      store.strides[axis] = store.strides[axis + 1] * shape.inner_sizes[axis].value;
    }
    return store;
  }
};

// What one work tile reads of an operand. A line is a row of the left operand or a column of the
// right one, so that the two are treated alike.
template <class T, class Index> struct Panel {
  using Element = T;
  const T* data;
  Index line_stride, k_stride;
  int lines, depth;
  const T *begin, *end;  // of the whole operand
};

template <class T, class Index, int rank> struct Operand {
  using Element = T;
  const T* data;
  Index batch_strides[rank];
  Index line_stride, k_stride;
  Index span;

  DEVICE Panel<T, Index> panel(const WorkTile<Index, rank>& work, Index first, Index lines) const {
    Index offset = offset_of<Access::strided>(work.batch, batch_strides);
    offset += first * line_stride + work.k_begin * k_stride;
    int depth = work.k_end - work.k_begin;
    return {data + offset, line_stride, k_stride, int(lines), depth, data, data + span};
  }
};
