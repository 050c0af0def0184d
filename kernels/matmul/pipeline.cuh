// The multistage main loop of every tiled GEMM. Tile loaders fill a ring of stages in shared memory,
// while the warps multiply the oldest. A stage is a tile of the left operand, then one of the right.
//
// A WarpGemm has the types Tiles, Left and Right, an array of accumulators `acc`, and:
// - start(stage), before the first step;
// - step(stage, advance), which multiplies a stage and calls advance() as soon as it has read all
//   of it. That is the step's one barrier, and gives the next stage;
// - write(output, work), which may use the stages' memory.
#pragma once
#include "matmul/epilogue.cuh"
#include "matmul/tile_loaders.cuh"

// Two-level accumulation, as rounding errors grow with the length of a sum. When K is long, the
// accumulators move after every `depth` of it into totals, in shared memory behind the stages.
template <int depth_, int offset> struct Promotion {
  static constexpr int depth = depth_;  // a power of two, or 0 for never

  // Calls function(sum, total) for each of this thread's sums.
  template <int threads, class Acc, int count, class Function>
  static DEVICE void with_totals(Acc (&acc)[count], Function function) {
    if constexpr (depth > 0) {
      Acc* totals = reinterpret_cast<Acc*>(dynamic_shared() + offset) + threadIdx.x;
#pragma unroll
      for (int i = 0; i < count; i++) function(acc[i], totals[i * threads]);
    }
  }
};

template <class LeftLayout, class RightLayout, class Promotion, class WarpGemm, class WorkTile,
          class LeftOperand, class RightOperand>
DEVICE void accumulate(WarpGemm& gemm, const WorkTile& work, LeftOperand left_operand,
                       RightOperand right_operand) {
  using Tiles = typename WarpGemm::Tiles;
  using Left = typename WarpGemm::Left;
  using Right = typename WarpGemm::Right;
  constexpr int threads = Tiles::threads, stage_bytes = Left::bytes + Right::bytes;
  constexpr int last_stage = (Tiles::stages - 1) * stage_bytes;
  char* shared = dynamic_shared();

  auto left_panel = left_operand.panel(work, work.row, work.rows);
  auto right_panel = right_operand.panel(work, work.column, work.columns);
  auto left = LeftLayout::template loader<Left, threads>(left_panel);
  auto right = RightLayout::template loader<Right, threads>(right_panel);
  int filling = 0, reading = 0;
  auto load = [&] {
    left.load();
    right.load();
  };
  auto begin_filling = [&] {
    left.begin(shared + filling);
    right.begin(shared + filling + Left::bytes);
    cp_async_commit();
  };
  auto finish_filling = [&] {
    left.finish(shared + filling);
    right.finish(shared + filling + Left::bytes);
  };
  // The compiler starts any arithmetic on held values at the top of a step, just after the loads
  // at the end of the step before. So such loaders are stored and loaded again before the products.
  constexpr bool fills_first = decltype(left)::computes || decltype(right)::computes;
  // The groups of copies that are younger than those of the next stage to be read.
  constexpr int own_groups = groups_of_loads<decltype(left)> + groups_of_loads<decltype(right)>;
  constexpr int pending = Tiles::stages - 2 + (Tiles::stages - 1) * own_groups;
  auto advance = [&]() -> const char* {
    if constexpr (!fills_first) finish_filling();
    cp_async_wait<pending>();
    __syncthreads();
    if constexpr (!fills_first) load();
    filling = reading;
    reading = reading == last_stage ? 0 : reading + stage_bytes;
    return shared + reading;
  };

#pragma unroll 1
  for (; filling < last_stage; filling += stage_bytes) {
    load();
    begin_filling();
    finish_filling();
  }
  load();
  cp_async_wait<pending>();
  __syncthreads();
  gemm.start(shared);

  auto with_totals = [&](auto function) {
    Promotion::template with_totals<threads>(gemm.acc, function);
  };
  with_totals([](auto&, auto& total) { total = 0; });
  // Holding two operands for bf16x3 leaves no register to spare. Within an outer loop, ptxas works out
  // their rows' offsets again in each step; in a lone loop it keeps them, and spills.
  constexpr bool is_tight =
      sizeof(typename LeftOperand::Element) == 4 && fills_first && own_groups == 0;
  constexpr int inner_steps = Promotion::depth ? Promotion::depth / Tiles::depth : is_tight << 16;
  int steps_left = (left_panel.depth + Tiles::depth - 1) / Tiles::depth;
  while (true) {
#pragma unroll 1
    do {
      begin_filling();
      if constexpr (fills_first) {
        finish_filling();
        load();
        __syncwarp();  // or the loads are moved down to the barrier
      }
      gemm.step(shared + reading, advance);
    } while (--steps_left & (inner_steps - 1));
    if (steps_left == 0) break;
    if constexpr (is_tight) __syncwarp();  // or the two loops are made one
    with_totals([](auto& sum, auto& total) { total += sum, sum = 0; });
  }
  with_totals([](auto& sum, auto& total) { sum += total; });
  cp_async_wait<0>();
  __syncthreads();
}

// A step with register double buffering: each slice of K is read into registers while the one
// before it is multiplied, across the barrier too.
template <int slices, class WarpGemm, class Advance>
DEVICE void step_by_slices(WarpGemm& gemm, const char* stage, Advance advance) {
  static_assert(slices % 2 == 0);
#pragma unroll
  for (int slice = 0; slice < slices; slice++) {
    if (slice == slices - 1) stage = advance();
    gemm.read(stage, (slice + 1) % slices);
    gemm.multiply(slice);
  }
}

// A copy in shared memory, to be read after the main loop, which has no registers to spare for it.
template <class T> DEVICE const T& stash_in_shared(T value) {
  struct alignas(bank_bytes) Padded { T value; };  // keeps the stages behind it aligned
  __shared__ Padded copy;
  if (threadIdx.x == 0) copy.value = value;
  return copy.value;
}

// Calls write(part) for each of a few equal parts of the sums, with that part moved to the front.
// Unrolled, the epilogue would be a third of the time that a large tile takes to compile.
template <int parts, class Acc, int count, class Write>
DEVICE void write_in_parts(Acc (&acc)[count], Write write) {
#pragma unroll 1
  for (int part = 0; part < parts; part++) {
    write(part);
#pragma unroll
    for (int i = 0; i < count - count / parts; i++) acc[i] = acc[i + count / parts];
  }
}

// Writes the result, or with split-K a partial result. One kernel does both, so that a product whose
// size changes is not compiled again.
template <class WarpGemm, class Schedule, class WorkTile, class Output, class Acc>
DEVICE void write_sums(WarpGemm& gemm, const Schedule& schedule, const WorkTile& work,
                       const Output& result, Acc* partials) {
  constexpr int width = packet_bytes<Acc, Output::width> / sizeof(Acc);
  if (schedule.splits_k()) {
    gemm.write(output<Acc, width>(schedule.dense_store(partials)), work);
  } else {
    gemm.write(result, work);
  }
}

// One block computes one work tile.
template <template <class, class, bool, bool> class WarpGemm, class Tiles, class LeftLayout,
          class RightLayout, class Promotion, class Schedule, class Left, class Right, class Output,
          class Acc>
DEVICE void matmul(Schedule schedule, Left left, Right right, Output result, Acc* partials) {
  auto work = schedule.work_tile(blockIdx.x);
  const auto& kept = stash_in_shared(work);
  WarpGemm<typename Left::Element, Tiles, LeftLayout::k_major, RightLayout::k_major> gemm;
  accumulate<LeftLayout, RightLayout, Promotion>(gemm, work, left, right);
  work = kept;
  write_sums(gemm, schedule, work, result, partials);
}
