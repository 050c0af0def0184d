// Where a result's taps lie along one axis of the source. core/resampling.py defines the rules.
// Each has the axis's `length`, and `window(at, point)` for the result at position `at`.
#pragma once
#include "common/access.cuh"
#include "common/math.cuh"

template <class Real, class Index> struct Tap {
  Index position;  // within the axis, even for a tap that is outside
  Real weight = 1;
  Real share = 1;  // of a mean's divisor
  bool is_inside = true;
};

template <class Index, class TapOf> struct Window {
  Index count;
  TapOf tap;  // by its number
};

template <class Index, class TapOf> DEVICE Window<Index, TapOf> window_of(Index count, TapOf tap) {
  return {count, tap};
}

template <class Index> DEVICE Index clamped(Index at, Index low, Index high) {
  return at < low ? low : at > high ? high : at;
}

// NaN gives `low`.
template <class Real> DEVICE Real clipped(Real at, Real low, Real high) {
  return fmin(fmax(at, low), high);
}

template <class Index> DEVICE auto only_tap(Index position) {
  return window_of(Index(1), [=](int) { return Tap<float, Index>{position}; });
}

template <class Index> struct Unchanged {
  static constexpr int unrolled_taps = 1;
  Index length;
  template <class Place> DEVICE auto window(Index at, Place) const { return only_tap(at); }
};

template <class Index, int unrolled> struct Sliding {
  static constexpr int unrolled_taps = unrolled;  // or 0 for a loop
  Index length, kernel, stride, padding, dilation, counted_padding;

  template <class Place> DEVICE auto window(Index at, Place) const {
    return window_of(kernel, [rule = *this, first = at * stride - padding](Index number) {
      Index position = first + number * rule.dilation;
      Index inside = clamped<Index>(position, 0, rule.length - 1);
      bool counts = position >= -rule.counted_padding && position < rule.length + rule.counted_padding;
      return Tap<float, Index>{inside, 1, float(counts), inside == position};
    });
  }
};

template <class Index> struct Adaptive {
  static constexpr int unrolled_taps = 0;
  Index length;
  Divisor<Index> count;

  template <class Place> DEVICE auto window(Index at, Place) const {
    Index first = count.quotient(at * length), end = count.quotient((at + 1) * length - 1) + 1;
    return window_of(end - first, [=](Index number) { return Tap<float, Index>{first + number}; });
  }
};

enum class PadMode { reflect, replicate, circular };

template <class Index> struct Padded {
  static constexpr int unrolled_taps = 1;
  Index length, before;
  int mode;

  template <class Place> DEVICE auto window(Index at, Place) const {
    Index position = at - before, edge = clamped<Index>(position, 0, length - 1);
    Index wrapped = position < 0 ? position + length : position > edge ? position - length : position;
    Index reflected = edge - (position - edge);
    PadMode how = PadMode(mode);
    return only_tap(how == PadMode::reflect ? reflected : how == PadMode::circular ? wrapped : edge);
  }
};

// Filters go by their number of taps: nearest 1, linear 2, cubic 4 and Lanczos 6.

// The weight of a tap round a point that is `fraction` past an element. The cubic is Keys', with
// a = -0.75, factored at each tap's distance.
template <int taps, class Real> DEVICE Real weight_between(int number, Real fraction) {
  if constexpr (taps == 1) return 1;
  if constexpr (taps == 2) return number ? fraction : 1 - fraction;
  Real near = number < 2 ? fraction : 1 - fraction, far = number < 2 ? 1 - fraction : fraction;
  if (number == 0 || number == 3) return Real(-0.75) * near * far * far;
  return (Real(1.25) * near - Real(2.25)) * near * near + 1;
}

template <class Real, class Index, int taps> struct Scaled {
  static constexpr int unrolled_taps = taps;
  Index length;
  Real scale, shift;  // which is 0.5 if centred

  template <class Place> DEVICE auto window(Index at, Place) const {
    Real place = fma(Real(at) + shift, scale, taps == 1 ? Real(0) : -shift);
    if constexpr (taps == 2) place = fmax(place, Real(0));
    Index last = length - 1, below = clamped<Index>(floor(fmin(place, Real(length))), -1, last);
    Real fraction = clipped<Real>(place - Real(below), 0, 1);
    return window_of(Index(taps), [=](int number) {
      Index position = clamped<Index>(below + number - (taps - 1) / 2, 0, last);
      return Tap<Real, Index>{position, weight_between<taps>(number, fraction)};
    });
  }
};

template <class Real> DEVICE Real sinc(Real x) {
  return x == 0 ? Real(1) : sinpi(x) / (Real(3.141592653589793) * x);
}

// The cubic is Keys', with a = -0.5.
template <int taps, class Real> DEVICE Real weight_at(Real distance) {
  Real weight = 1 - distance;
  if constexpr (taps == 4) {
    weight = distance < 1 ? (Real(1.5) * distance - Real(2.5)) * distance * distance + 1
                          : (((distance - 5) * distance + 8) * distance - 4) * Real(-0.5);
  } else if constexpr (taps == 6) {
    weight = sinc(distance) * sinc(distance / 3);
  }
  return distance < taps / 2 ? weight : 0;
}

template <class Real, class Index, int taps> struct Antialiased {
  static constexpr int unrolled_taps = 0;
  Index length;
  Real scale, stretch;

  template <class Place> DEVICE auto window(Index at, Place) const {
    Real centre = unfused_times(scale, Real(at) + Real(0.5));
    Real support = unfused_times(stretch, Real(taps / 2)), squeeze = 1 / stretch;
    auto rounded = [&](Real place) { return Index(clipped<Real>(place + Real(0.5), 0, length)); };
    Index first = clamped<Index>(rounded(centre - support), 0, length - 1);
    Index end = clamped<Index>(rounded(centre + support), first + 1, length);
    return window_of(end - first, [=](Index number) {
      Real weight = weight_at<taps>(fabs((Real(first + number) - centre + Real(0.5)) * squeeze));
      return Tap<Real, Index>{first + number, weight, weight};
    });
  }
};

enum class GridPadding { zeros, border, reflection };

// `Grid` is a source of this axis's coordinate, whose last axis is the `component`.
template <class Real, class Index, int taps, GridPadding padding, class Grid> struct Sampled {
  static constexpr int unrolled_taps = taps;
  Index length, component;
  Real shift;  // 0.5 if -1 and 1 are the outer edges of the end elements, and 0 if their centres
  Grid grid;

  DEVICE Real padded(Real place) const {
    Real last = length - 1;
    if constexpr (padding == GridPadding::zeros) return clipped<Real>(place, -2, last + 2);
    if constexpr (padding == GridPadding::reflection) {
      Real period = 2 * (last + 2 * shift), distance = fabs(place + shift);
      distance -= floor(distance / period) * period;
      place = fmin(distance, period - distance) - shift;
    }
    return clipped<Real>(place, 0, last);
  }

  template <int rank> DEVICE auto window(Index, Point<Index, rank> point) const {
    point[rank - 1] = component;
    Real coordinate = widen(grid(point, Width<1>{})[0]);
    Real place = fma(coordinate + 1, Real(length - 1) / 2 + shift, -shift);
    if constexpr (taps < 4) place = padded(place);  // a cubic pads each tap instead
    Real below = taps == 1 ? rint(place) : floor(place);
    return window_of(Index(taps), [=, rule = *this](int number) {
      Index position = taps == 4 ? Index(rule.padded(below + Real(number - 1))) : Index(below) + number;
      Index inside = clamped<Index>(position, 0, rule.length - 1);
      return Tap<Real, Index>{inside, weight_between<taps>(number, place - below), 1, inside == position};
    });
  }
};

template <int taps, GridPadding padding, class Index, class Real, class Grid>
DEVICE Sampled<Real, Index, taps, padding, Grid> sampled(Index length, Index component, Real shift, Grid grid) {
  return {length, component, shift, grid};
}
