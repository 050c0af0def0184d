// bf16x3 GEMM by mma.sync: float32 on tensor cores, at float32's accuracy (see matmul/bf16x3.cuh).
// A thread cuts each element into parts on its way to shared memory. For every 16 of K, a warp adds
// the six products of parts in fresh accumulators, then to its own. Bound by the tensor cores.
#pragma once
#include "matmul/bf16x3.cuh"
#include "matmul_fma.cu"
#include "matmul_mma.cu"

// A tile for each part, one after the other.
template <class Part> struct Bf16x3Tile : Part {
  static constexpr int part_bytes = Part::bytes, bytes = bf16x3_parts * part_bytes;
  static constexpr int shortest_run = 2;

  template <int n> static DEVICE void put(char* place, Vector<float, n> values) {
    auto parts = to_bf16x3(values);
#pragma unroll
    for (int i = 0; i < bf16x3_parts; i++) Part::put(place + i * part_bytes, parts[i]);
  }
};

template <class Tile, bool is_left> struct Bf16x3Fragment {
  Fragment<Tile, is_left> parts[bf16x3_parts];

  DEVICE void read(const char* tile, int warp_line, int line, int k) {
#pragma unroll
    for (int part = bf16x3_parts - 1; part >= 0; part--) {
      parts[part].read(tile + part * Tile::part_bytes, warp_line, line, k);
    }
  }
};

template <class Tiles, bool left_k_major, bool right_k_major>
struct Bf16x3WarpGemm : MmaAccumulators<float, Tiles> {
  using Left = Bf16x3Tile<MmaTile<bf16, Tiles::rows, Tiles::depth, left_k_major>>;
  using Right = Bf16x3Tile<MmaTile<bf16, Tiles::columns, Tiles::depth, right_k_major>>;
  // Squares multiplied together. Four chains of mma hide one another's latency, and the registers
  // hold no more beside the largest tile's sums.
  static constexpr int together = 2;
  static_assert(Tiles::warp_columns % (16 * together) == 0);

  static DEVICE void multiply(float* acc, const Bf16x3Fragment<Left, true>& left,
                              const Bf16x3Fragment<Right, false> (&right)[together]) {
    float fresh[8 * together] = {};
#pragma unroll
    for (int product = 0; product < bf16x3_products; product++) {
#pragma unroll
      for (int j = 0; j < 2 * together; j++) {
        auto columns = right[j / 2].parts[right_part(product)].half(j % 2);
        mma_bf16(fresh + 4 * j, left.parts[left_part(product)].words, columns);
      }
    }
#pragma unroll
    for (int i = 0; i < 8 * together; i++) acc[i] = fmaf(fresh[i], bf16x3_unscale, acc[i]);
  }

  DEVICE void start(const char*) {}

  template <class Advance> DEVICE void step(const char* stage, Advance advance) {
#pragma unroll
    for (int k = 0; k < Tiles::depth; k += 16) {
#pragma unroll
      for (int j = 0; j < this->across; j += together) {
        Bf16x3Fragment<Right, false> right[together];
#pragma unroll
        for (int next = 0; next < together; next++) {
          right[next].read(stage + Left::bytes, Tiles::warp_column(), 16 * (j + next), k);
        }
#pragma unroll
        for (int i = 0; i < this->down; i++) {
          Bf16x3Fragment<Left, true> left;
          left.read(stage, Tiles::warp_row(), 16 * i, k);
          multiply(this->square(i, j), left, right);
        }
        __syncwarp();  // or the compiler keeps every left fragment for the next j, and spills
      }
    }
    advance();
  }
};

// Takes the work tile a part at a time, which keeps this rare path short and quick to compile.
template <class Tiles, class LeftLayout, class RightLayout, class Promotion, class WorkTile,
          class Left, class Right, class Write>
DEVICE void recompute(const WorkTile& work, Left left, Right right, Write write) {
  using Parts = Tiling<32, 64, 16, 2, 2, 2>;
  static_assert(Parts::threads == Tiles::threads && Tiles::columns % Parts::columns == 0);
#pragma unroll 1
  for (int row = 0; row < work.rows; row += Parts::rows) {
#pragma unroll 1
    for (int column = 0; column < work.columns; column += Parts::columns) {
      WorkTile part = work;
      part.row += row, part.rows = min(int(work.rows) - row, Parts::rows);
      part.column += column, part.columns = min(int(work.columns) - column, Parts::columns);
      FmaWarpGemm<float, Parts, LeftLayout::k_major, RightLayout::k_major> gemm;
      accumulate<LeftLayout, RightLayout, Promotion>(gemm, part, left, right);
      write(gemm, part);
    }
  }
}

template <class Tiles, class LeftLayout, class RightLayout, class Promotion, class Schedule,
          class Left, class Right, class Output>
DEVICE void matmul_bf16x3(Schedule schedule, Left left, Right right, Output result,
                          float* partials) {
  auto work = schedule.work_tile(blockIdx.x);
  struct Job { decltype(work) place; Left left; Right right; };
  const Job& job = stash_in_shared(Job{work, left, right});
  auto write = [&](auto& gemm, auto place) { write_sums(gemm, schedule, place, result, partials); };
  Bf16x3WarpGemm<Tiles, LeftLayout::k_major, RightLayout::k_major> gemm;
  accumulate<LeftLayout, RightLayout, Promotion>(gemm, work, left, right);
  if (__syncthreads_and(are_finite(gemm.acc))) {
    write(gemm, job.place);
  } else {
    recompute<Tiles, LeftLayout, RightLayout, Promotion>(job.place, job.left, job.right, write);
  }
}
