package io.gradwire.testkit.internal;

import io.gradwire.Round;
import io.gradwire.internal.call.ReducerState;
import io.gradwire.internal.call.SharedModel;

/** What a simulated worker trains. */
interface Toy {

  SharedModel shared();

  /**
   * Makes the next round's input from a step that adds these values to a block, and returns the
   * block's sum.
   */
  int prepare(int block, float[] values, ReducerState state);

  /** Takes a round's result. */
  void finished(Round round);
}
