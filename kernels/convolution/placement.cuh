// A transposed convolution is one ordinary convolution for each phase, which is a set of taps that
// land on the same results. The phases' results interleave.
#pragma once
#include "common/access.cuh"

// Along one axis.
template <class Index> struct Placement {
  Index size, stride, dilation, padding;

  // Turns a phase's position into the result's, and says whether there is such a one.
  DEVICE bool place(Index& position, Index phase) const {
    position = position * stride + phase * dilation - padding;
    return BitsOf<Index>(position) < BitsOf<Index>(size);
  }
};
