// Pools, resizes, pads and grid sampling: a direct gather of each result's taps, which a rule for each
// axis computes (resample/rules.cuh). A thread takes one position in a few channels, so they share
// the arithmetic on positions. Neighbouring threads take neighbouring results.
// Bound by bandwidth while taps are few, since windows overlap in cache; by L1 when they are many.
#pragma once
#include "common/combiners.cuh"
#include "resample/rules.cuh"

constexpr int resample_threads = 256;

// A tap along all the axes so far. Points are (batch, positions..., channel).
template <class Real, class Index, int rank> struct JointTap {
  Point<Index, rank> point;
  Index index;  // counts through the positions in row-major order
  Real weight, share;
  bool is_inside;
};

// A function that calls `visit` on each tap of the result at `point`, in row-major order.
template <int axis, class Place> DEVICE auto taps_of(Place) {
  return [](auto joint, auto visit) { visit(joint); };
}

template <int axis, class Place, class Rule, class... Rules>
DEVICE auto taps_of(Place point, Rule rule, Rules... rules) {
  auto window = rule.window(point[axis], point);
  auto inner_taps = taps_of<axis + 1>(point, rules...);
  return [=](auto outer, auto visit) {
    auto descend = [&](auto number) {
      auto tap = window.tap(number);
      auto joint = outer;
      joint.point[axis] = tap.position;
      joint.index = outer.index * rule.length + tap.position;
      joint.weight *= tap.weight;
      joint.share *= tap.share;
      joint.is_inside &= tap.is_inside;
      inner_taps(joint, visit);
    };
    if constexpr (Rule::unrolled_taps) {
#pragma unroll
      for (int number = 0; number < Rule::unrolled_taps; number++) descend(number);
    } else {
#pragma unroll 1
      for (decltype(window.count) number = 0; number < window.count; number++) descend(number);
    }
  };
}

// A combiner is called with a result's point, its Width, and a function that shows it each tap with
// that tap's values.

template <class Store> DEVICE auto copying(Store store) {
  return [=](auto point, auto, auto each_tap) {
    each_tap([&](auto, auto values) { store(point, values); });
  };
}

// A divisor of 0 stands for the total of the taps' shares.
template <class Store, class Real> DEVICE auto averaging(Store store, Real divisor) {
  return [=](auto point, auto width, auto each_tap) {
    auto sums = repeat<decltype(width)::value>(Real(0));
    Real shares = 0;
    each_tap([&](auto tap, auto values) {
#pragma unroll
      for (int i = 0; i < values.width; i++) {
        sums[i] += tap.weight * (tap.is_inside ? Real(widen(values[i])) : Real(0));
      }
      shares += tap.share;
    });
    Real total = divisor == 0 ? shares : divisor;
    if (total != 1 && total != 0) sums = each([&](Real sum) { return sum / total; }, sums);
    if constexpr (is_same<typename Store::Element, u8>) {
      sums = each([](Real sum) { return fmin(fmax(sum + Real(0.5), Real(0)), Real(255)); }, sums);
    }
    store(point, sums);
  };
}

// There may be a second store, for indices. `none` is the index past the last.
template <class Index, class Store, class... IndexStore>
DEVICE auto maximizing(Index none, Store store, IndexStore... store_indices) {
  return [=](auto point, auto width, auto each_tap) {
    auto best = repeat<decltype(width)::value>(lowest_value<Widened<typename Store::Element>>());
    auto indices = repeat<decltype(width)::value>(none);
    each_tap([&](auto tap, auto values) {
#pragma unroll
      for (int i = 0; i < values.width; i++) {
        auto value = widen(values[i]);
        bool is_first = sizeof...(IndexStore) && indices[i] == none;
        bool wins = tap.is_inside & ((value > best[i]) | (value != value) | is_first);
        best[i] = wins ? value : best[i];
        indices[i] = wins ? tap.index : indices[i];
      }
    });
    store(point, best);
    (store_indices(point, indices), ...);
  };
}

// `shape` has the result's axes in the order of its memory, and counts channels by `width`.
template <class Real, int width, bool is_channels_last, class Index, int rank, class Source,
          class Combiner, class... Rules>
DEVICE void resample(Shape<Index, rank> shape, Index threads, Source source, Combiner combiner,
                     Rules... rules) {
  Index position = Index(blockIdx.x) * resample_threads + threadIdx.x;
  if (position >= threads) return;
  Point<Index, rank> walked = shape.unravel(position), point = walked;
  if constexpr (!is_channels_last) {
#pragma unroll
    for (int axis = 1; axis < rank; axis++) point[axis] = walked[axis + 1 < rank ? axis + 1 : 1];
  }
  point[rank - 1] *= width;

  auto taps = taps_of<1>(point, rules...);
  combiner(point, Width<width>{}, [&](auto visit) {
    // A tap that is outside is still read, at the edge: a branch would make each load wait in turn.
    auto read = [&](auto tap) { visit(tap, source(tap.point, Width<width>{})); };
    taps(JointTap<Real, Index, rank>{point, 0, 1, 1, true}, read);
  });
}
