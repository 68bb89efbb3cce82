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

// See Kernels.java. An absent tensor reads as zeros, and ignores writes.
KERNEL rebase(View own, View baseline, View shared, View residual, View previous, View change,
              float decay, float keep, float lead) {
  Cursor inX = cursorOn(own);
  Cursor inB = cursorOn(baseline);
  Cursor inW = cursorOn(shared);
  Cursor inE = cursorOn(residual);
  Cursor inP = cursorOn(previous);
  Cursor inD = cursorOn(change);
  float changeInResidual = change.runs > 0 ? 0 : 1;
  EACH_QUAD(index, own.length) {
    Quad x = loadQuad(inX, index);
    Quad d = loadQuad(inB, index);
    Quad w = loadQuad(inW, index);
    Quad e = loadQuad(inE, index);
    Quad p = loadQuad(inP, index);
    EACH(c, 4) {
      float progress = __fsub_rn(d.at[c], x.at[c]);
      d.at[c] = add(progress, times(lead, __fsub_rn(progress, p.at[c])));
      p.at[c] = progress;
      float decayed = times(decay, e.at[c]);
      decayed = fabsf(decayed) < LEAST_NORMAL ? 0 : decayed;
      e.at[c] = add(decayed, times(changeInResidual, d.at[c]));
      float next = __fsub_rn(w.at[c], times(keep, add(decayed, d.at[c])));
      x.at[c] = own.type == FLOAT32 ? next : widen(narrow(next, own.type), own.type);
    }
    storeQuad(inD, index, d);
    storeQuad(inP, index, p);
    storeQuad(inE, index, e);
    storeQuad(inX, index, x);
    storeQuad(inB, index, x);
  }
}
