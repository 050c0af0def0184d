// Tile loaders bring an operand from global to shared memory, one step of K at a time, with zeros
// past its edges. A step's tile is filled between `begin` and `finish`, while another is multiplied.
// Those that pass through registers `load` them an iteration of the main loop earlier: within one,
// the compiler would move the loads down to their first use, where the warp then waits.
#pragma once
#include "matmul/schedule.cuh"
#include "matmul/tiles.cuh"
#include "ptx/mma.cuh"

// A thread's elements of each step: in each of a few passes, `run` elements that are neighbours in
// global memory. Neighbouring threads take neighbouring runs.
template <class Tile, int threads, bool k_major, int run> struct ThreadMap {
  static constexpr int lanes = (k_major ? Tile::depth : Tile::lines) / run;
  static constexpr int pitch = threads / lanes;  // rows from one pass to the next
  static constexpr int passes = (k_major ? Tile::lines : Tile::depth) / pitch;
  static_assert(threads % lanes == 0 && passes * threads * run == Tile::lines * Tile::depth);

  u32 offset;  // of the thread's first element in the tile

  DEVICE char* place(char* tile, int pass, int i = 0) const {
    return Tile::address(tile, offset, k_major ? pass * pitch : i, k_major ? i : pass * pitch);
  }
};

// Where those elements are in a Source: a Panel here, or the windows of a convolution.
template <class Tile, class Source, int threads, bool k_major, int run> struct Cursor;

template <class Tile, class T, class Index, int threads, bool k_major, int run>
struct Cursor<Tile, Panel<T, Index>, threads, k_major, run> : ThreadMap<Tile, threads, k_major, run> {
  using Map = ThreadMap<Tile, threads, k_major, run>;
  using Map::lanes, Map::pitch;
  const T* first;
  Index row_stride, run_stride;
  int lines_left, depth_left;  // from the thread's first element

  DEVICE Cursor(Panel<T, Index> panel) {
    int row = threadIdx.x / lanes, column = threadIdx.x % lanes * run;
    int line = k_major ? row : column, k = k_major ? column : row;
    row_stride = k_major ? panel.line_stride : panel.k_stride;
    run_stride = k_major ? panel.k_stride : panel.line_stride;
    first = panel.data + (i64(row) * row_stride + i64(column) * run_stride);
    lines_left = panel.lines - line;
    depth_left = panel.depth - k;
    this->offset = Tile::offset(line, k);
  }

  // An offset wraps round only where it is outside the operand, and is not used.
  DEVICE const T* source(int pass, int i = 0) const {
    return first + BitsOf<Index>(pass * pitch) * row_stride + BitsOf<Index>(i) * run_stride;
  }

  DEVICE bool is_inside(int pass, int i) const {
    int line = k_major ? pass * pitch : i, k = k_major ? i : pass * pitch;
    return line < lines_left && k < depth_left;
  }

  DEVICE void advance() {
    first += i64(Tile::depth) * (k_major ? run_stride : row_stride);
    depth_left -= Tile::depth;
  }
};

// cp.async copies without passing through registers, so that several steps can be in flight.
template <class Tile, class Source, int threads, int width> struct AsyncLoader {
  using T = typename Source::Element;
  static constexpr bool computes = false;  // on the values, before it stores them
  Cursor<Tile, Source, threads, Tile::k_major, width> cursor;

  DEVICE AsyncLoader(Source panel) : cursor(panel) {}

  DEVICE void begin(char* tile) {
#pragma unroll
    for (int pass = 0; pass < cursor.passes; pass++) {
      bool is_inside = cursor.is_inside(pass, 0);
      cp_async<width * sizeof(T)>(cursor.place(tile, pass), cursor.source(pass), is_inside);
    }
  }

  DEVICE void finish(char*) { cursor.advance(); }
  DEVICE void load() {}
};

// Holds a step in registers, from where it can be converted or transposed.
template <class Tile, class Source, int threads, bool k_major, int width> struct RegisterLoader {
  using T = typename Source::Element;
  static constexpr bool computes = sizeof(T) > sizeof(typename Tile::Element);  // their bf16x3 parts
  static constexpr bool transposes = k_major != Tile::k_major;
  static constexpr int widest = 16 / sizeof(typename Tile::Element);
  static constexpr int loaded = width < widest ? width : widest;
  static constexpr int run = transposes                     ? widest
                             : loaded < Tile::shortest_run ? Tile::shortest_run
                                                           : loaded;
  using Walk = Cursor<Tile, Source, threads, k_major, run>;
  Walk cursor;
  using Unit = Packet<loaded * sizeof(T)>;
  Vector<Unit, run / loaded> held[Walk::passes];

  DEVICE RegisterLoader(Source panel) : cursor(panel) {}

  DEVICE void load() {
#pragma unroll
    for (int pass = 0; pass < Walk::passes; pass++) {
#pragma unroll
      for (int i = 0; i < run; i += loaded) {
        Unit unit{};
        auto source = reinterpret_cast<const Unit*>(cursor.source(pass, i));
        if (cursor.is_inside(pass, i)) unit = *source;
        held[pass][i / loaded] = unit;
      }
    }
  }

  DEVICE void begin(char*) {}

  DEVICE void finish(char* tile) {
#pragma unroll
    for (int pass = 0; pass < Walk::passes; pass++) {
      auto values = bit_cast<Vector<T, run>>(held[pass]);
      if constexpr (transposes) {
#pragma unroll
        for (int i = 0; i < run; i++) Tile::put(cursor.place(tile, pass, i), repeat<1>(values[i]));
      } else {
        Tile::put(cursor.place(tile, pass), values);
      }
    }
    cursor.advance();
  }
};

// The 16 bytes that start `shift` elements into a window of 24 or 32. Registers cannot be indexed, so
// each bit of the shift moves them all.
template <class T, int words> DEVICE Vector<u32, 4> shifted(Vector<u32, words> window, int shift) {
#pragma unroll
  for (int move = (words - 4) / 2; move > 0; move /= 2) {
    bool moves = shift * sizeof(T) & 4 * move;
#pragma unroll
    for (int i = 0; i < 4 + move; i++) window[i] = moves ? window[i + move] : window[i];
  }
  Vector<u32, 4> run;
#pragma unroll
  for (int i = 0; i < 4; i++) {
    run[i] = sizeof(T) == 2 ? __funnelshift_r(window[i], window[i + 1], shift % 2 * 16) : window[i];
  }
  return run;
}

// For rows that start anywhere. cp.async brings each aligned vector once, to a buffer `buffer_offset`
// bytes into shared memory, and leaves out what follows a row's end. A thread shifts its run out of
// two neighbours there, or takes one if rows are `whole_vectors`. A row stays within one warp.
//
// Along K the copies start at a sector and run a step ahead, so a row has two slots, used in turn.
// Across K it has one, and one more vector; padding puts those of different passes in different banks.
template <class Tile, class T, class Index, int threads, int buffer_offset, bool whole_vectors>
struct RealigningLoader {
  static constexpr bool computes = true, k_major = Tile::k_major;
  static constexpr int run = 16 / sizeof(T), grain = k_major ? 2 * run : run;
  using Walk = Cursor<Tile, Panel<T, Index>, threads, k_major, run>;
  static constexpr int lanes = Walk::lanes, slot_bytes = 16 * threads;
  static constexpr int pass_bytes = k_major ? 2 * slot_bytes : slot_bytes + 16 * (Walk::pitch + 1);
  static_assert(Walk::pitch % grain == 0, "a thread's runs all have one shift");
  static_assert(lanes <= warp_size && (k_major || Walk::passes <= lanes));
  Walk cursor;  // points at the aligned vectors
  int shift;
  u32 copied, low, high;  // in the buffer: where its copies go, and the two vectors of its runs

  static DEVICE char* buffer(int pass) { return dynamic_shared() + buffer_offset + pass * pass_bytes; }
  static DEVICE int lane() { return threadIdx.x % lanes; }
  static DEVICE u32 bytes_of(int elements) { return min(max(elements, 0), run) * sizeof(T); }

  // Of a vector of the thread's first row.
  static DEVICE u32 offset(int vector) {
    u32 row = threadIdx.x / lanes;
    if (!k_major) return 16 * (row * (lanes + 1) + vector);
    return 16 * (row * lanes + vector % lanes) + vector / lanes * slot_bytes;
  }

  // What precedes a row in its sector is in the same allocation, so it may be read.
  DEVICE RealigningLoader(Panel<T, Index> panel) : cursor(panel) {
    shift = (reinterpret_cast<u64>(cursor.first) / sizeof(T) - lane() * run) % grain;
    cursor.first -= shift;
    (k_major ? cursor.depth_left : cursor.lines_left) += shift;
    copied = offset(lane());
    low = offset(lane() + shift / run), high = offset(lane() + shift / run + 1);
    if constexpr (k_major) copy();
  }

  DEVICE void copy() {
    int along = k_major ? cursor.depth_left : cursor.lines_left;
    int rows = k_major ? cursor.lines_left : cursor.depth_left;
#pragma unroll
    for (int pass = 0; pass < Walk::passes; pass++) {
      u32 bytes = pass * Walk::pitch < rows ? bytes_of(along) : 0;
      cp_async_part<16>(buffer(pass) + copied, cursor.source(pass), bytes);
    }
    if constexpr (k_major) {
      copied ^= slot_bytes;
    } else if (int pass = lane(), ahead = (lanes - lane()) * run; pass < Walk::passes) {
      u32 bytes = pass * Walk::pitch < rows ? bytes_of(along - ahead) : 0;
      cp_async_part<16>(buffer(pass) + offset(lanes), cursor.source(pass, ahead), bytes);
    }
    cursor.advance();
  }

  DEVICE void load() {
    __syncwarp();
    copy();
    cp_async_commit();
  }

  DEVICE void begin(char*) {}

  // The caller has committed one group since `begin`, which need not be waited for.
  DEVICE void finish(char* tile) {
    cp_async_wait<1>();
    __syncwarp();
#pragma unroll
    for (int pass = 0; pass < Walk::passes; pass++) {
      auto vector = [&](u32 at) { return load_packed<4>(reinterpret_cast<u32*>(buffer(pass) + at)); };
      Vector<u32, 4> words = vector(low);
      if constexpr (!whole_vectors) {
        Vector<Vector<u32, 4>, 2> window{words, vector(high)};
        words = shifted<T>(bit_cast<Vector<u32, 8>>(window), shift);
      }
      if constexpr (is_half<T>) {
        store_packed(reinterpret_cast<u32*>(cursor.place(tile, pass)), words);
      } else {
        Tile::put(cursor.place(tile, pass), bit_cast<Vector<T, run>>(words));
      }
    }
    if constexpr (k_major) low ^= slot_bytes, high ^= slot_bytes;
  }
};

// How many groups of cp.async a loader commits in `load`.
template <class Loader> constexpr int groups_of_loads = 0;
template <class Tile, class T, class Index, int threads, int offset, bool whole>
constexpr int groups_of_loads<RealigningLoader<Tile, T, Index, threads, offset, whole>> = 1;

// For 16-bit rows that start anywhere, where there is no cp.async or no room for a buffer. A thread
// loads the three aligned 8-byte words that hold its run of eight, and shifts the run out of them.
template <class Tile, class T, class Index, int threads> struct ShiftingLoader {
  static constexpr bool computes = true;
  static constexpr int run = 8, window = 12;
  using Walk = Cursor<Tile, Panel<T, Index>, threads, Tile::k_major, run>;
  static_assert(sizeof(T) == 2 && Walk::pitch % 4 == 0, "a thread's runs all have one shift");
  Walk cursor;  // points at windows
  const T *lowest, *highest;  // between which the cursor's windows lie inside the operand
  int shift;
  Vector<u32, window / 2> held[Walk::passes];

  DEVICE ShiftingLoader(Panel<T, Index> panel) : cursor(panel) {
    shift = reinterpret_cast<u64>(cursor.first) / sizeof(T) % 4;
    cursor.first -= shift;
    int last_pass = Walk::passes - 1;
    if (Tile::k_major) last_pass = min(last_pass, (cursor.lines_left - 1) / Walk::pitch);
    lowest = panel.begin;
    highest = panel.end - (i64(last_pass * Walk::pitch) * cursor.row_stride + window);
  }

  DEVICE bool has_windows() const { return cursor.first >= lowest && cursor.first <= highest; }

  DEVICE void load() {
#pragma unroll
    for (int pass = 0; pass < Walk::passes; pass++) {
      auto words = reinterpret_cast<const Packet<8>*>(cursor.source(pass));
      Vector<Packet<8>, 3> values{};
      if (has_windows() & cursor.is_inside(pass, 0)) values = {words[0], words[1], words[2]};
      held[pass] = bit_cast<Vector<u32, window / 2>>(values);
    }
  }

  DEVICE void begin(char*) {}

  DEVICE void finish(char* tile) {
#pragma unroll
    for (int pass = 0; pass < Walk::passes; pass++) {
      Vector<u32, run / 2> pairs = shifted<T>(held[pass], shift);
#pragma unroll
      for (int i = 0; i < run / 2; i++) {
        // What follows a row's end must not be added. Lines past the edge are never stored.
        int left = cursor.depth_left - 2 * i;
        if (Tile::k_major) pairs[i] &= left >= 2 ? 0xffffffff : left == 1 ? 0xffff : 0;
      }
      store_packed(reinterpret_cast<u32*>(cursor.place(tile, pass)), pairs);
    }
    if (!has_windows() && cursor.is_inside(0, 0)) copy_elements(tile);
    cursor.advance();
  }

  // Only at the operand's two ends.
  DEVICE void copy_elements(char* tile) const {
#pragma unroll 1
    for (int pass = 0; pass < Walk::passes; pass++) {
      Vector<T, run> values{};
#pragma unroll
      for (int i = 0; i < run; i++) {
        if (cursor.is_inside(pass, i)) values[i] = cursor.source(pass)[shift + i];
      }
      Tile::put(cursor.place(tile, pass), values);
    }
  }
};

// How an operand lies in global memory. Accesses of `width` neighbours are aligned, and never hang
// over an edge. With a `buffer_offset`, tiles of 16-bit elements are filled through that buffer.
template <bool k_major_, int width, bool has_gaps, int buffer_offset = 0> struct GlobalLayout {
  static constexpr bool k_major = k_major_;

  template <class Tile, int threads, class Source> static DEVICE auto loader(Source panel) {
    using T = typename Source::Element;
    using Index = decltype(panel.k_stride);
    constexpr bool is_plain_copy = is_same<T, typename Tile::Element> && k_major == Tile::k_major;
    if constexpr (!has_gaps) (k_major ? panel.k_stride : panel.line_stride) = 1;
    if constexpr (buffer_offset > 0 && is_half<typename Tile::Element>) {
      return RealigningLoader<Tile, T, Index, threads, buffer_offset, (width > 1)>(panel);
    } else if constexpr (is_plain_copy && is_half<T> && width == 1 && !has_gaps) {
      return ShiftingLoader<Tile, T, Index, threads>(panel);
    } else if constexpr (has_cp_async && is_plain_copy && width * sizeof(T) >= 4) {
      return AsyncLoader<Tile, Source, threads, width>(panel);
    } else {
      return RegisterLoader<Tile, Source, threads, k_major, width>(panel);
    }
  }
};
