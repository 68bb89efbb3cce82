// Adds a gradient to an accumulator, with optional momentum; see MomentumUpdate.java.
#pragma once

#include "tensor.cuh"

struct Recurrence {
  float scale;
  float momentum;
  bool nesterov;
  bool hasVelocity;
};

INLINE void advance(Recurrence rule, Quad gradient, Quad& u, Quad& v) {
  EACH(c, 4) {
    float g = times(rule.scale, gradient.at[c]);
    if (rule.hasVelocity) {
      float velocity = rule.nesterov ? times(rule.momentum, add(u.at[c], g))
                                     : add(times(rule.momentum, u.at[c]), g);
      v.at[c] = rule.nesterov ? add(add(v.at[c], velocity), g) : add(v.at[c], velocity);
      u.at[c] = fabsf(velocity) < LEAST_NORMAL ? 0 : velocity;
    } else {
      v.at[c] = add(v.at[c], g);
    }
  }
}
