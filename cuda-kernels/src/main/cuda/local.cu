// The two passes over the weights that each exchange of local updates needs.
#include "recurrence.cuh"

KERNEL accumulate(View gradient, float scale, float momentum, int nesterov, View velocity, View sum) {
  Recurrence rule = {scale, momentum, nesterov != 0, velocity.runs > 0};
  Cursor inG = cursorOn(gradient);
  Cursor inU = cursorOn(velocity);
  Cursor inV = cursorOn(sum);
  EACH_QUAD(index, sum.length) {
    Quad g = loadQuad(inG, index);
    Quad u = loadQuad(inU, index);
    Quad v = loadQuad(inV, index);
    advance(rule, g, u, v);
    storeQuad(inU, index, u);
    storeQuad(inV, index, v);
  }
}

// See Kernels.java. An absent residual reads as zeros.
KERNEL rebase(View own, View last, View shared, View residual, float decay, float keep, View change) {
  Cursor inX = cursorOn(own);
  Cursor inLast = cursorOn(last);
  Cursor inW = cursorOn(shared);
  Cursor inE = cursorOn(residual);
  Cursor inD = cursorOn(change);
  EACH_QUAD(index, own.length) {
    Quad x = loadQuad(inX, index);
    Quad d = loadQuad(inLast, index);
    Quad w = loadQuad(inW, index);
    Quad e = loadQuad(inE, index);
    EACH(c, 4) {
      d.at[c] = __fsub_rn(d.at[c], x.at[c]);
      e.at[c] = times(decay, e.at[c]);
      float next = __fsub_rn(w.at[c], times(keep, add(e.at[c], d.at[c])));
      x.at[c] = own.type == FLOAT32 ? next : widen(narrow(next, own.type), own.type);
    }
    storeQuad(inD, index, d);
    storeQuad(inX, index, x);
    storeQuad(inLast, index, x);
    if (decay != 1) {
      storeQuad(inE, index, e);
    }
  }
}
