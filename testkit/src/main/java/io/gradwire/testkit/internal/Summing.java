package io.gradwire.testkit.internal;

import io.gradwire.ReduceOp;
import io.gradwire.Round;
import io.gradwire.compress.Tensor;
import io.gradwire.internal.call.AllGather;
import io.gradwire.internal.call.AllReduce;
import io.gradwire.internal.call.AllToAll;
import io.gradwire.internal.call.Caller;
import io.gradwire.internal.call.Collective;
import io.gradwire.internal.call.ReduceScatter;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;

/** One stateless collective call of a {@link Workload}, and the sum of all inputs as computed from the call's outputs. */
final class Summing {
  final Collective<Round> call;

  private final int length;
  private final List<Tensor> outputs = new ArrayList<>();

  /** The divisor of the outputs. In calls with a separate output for each rank, rank r is sent r + 1 times the input, so that a mix-up shows. */
  private int factor = 1;

  Summing(Workload.Sum kind, Caller caller, float[] input) {
    length = input.length;
    call =
        switch (kind) {
          case ALL_REDUCE -> {
            outputs.add(Tensor.wrap(input));
            yield AllReduce.of(caller, outputs.get(0), ReduceOp.SUM);
          }
          case REDUCE_SCATTER -> {
            List<Tensor> inputs = multiples(caller, input);
            outputs.add(inputs.get(caller.rank()));
            yield new ReduceScatter(caller, inputs, outputs.get(0), ReduceOp.SUM);
          }
          case ALL_GATHER -> new AllGather(caller, Tensor.wrap(input), dirtyOutputs(caller));
          case ALL_TO_ALL -> new AllToAll(caller, multiples(caller, input), dirtyOutputs(caller));
        };
  }

  private List<Tensor> multiples(Caller caller, float[] input) {
    factor = caller.rank() + 1;
    float[] all = new float[length * caller.size()];
    for (int i = 0; i < all.length; i++) {
      int multiple = i / length + 1;
      all[i] = input[i % length] * multiple;
    }
    return Tensor.wrap(all).split(caller.size());
  }

  private List<Tensor> dirtyOutputs(Caller caller) {
    float[] all = new float[length * caller.size()];
    Arrays.fill(all, Float.NaN);
    outputs.addAll(Tensor.wrap(all).split(caller.size()));
    return outputs;
  }

  float[] sum() {
    float[] sum = new float[length];
    float[] term = new float[length];
    for (Tensor output : outputs) {
      output.read(0, term, 0, length);
      for (int i = 0; i < length; i++) {
        sum[i] += term[i] / factor;
      }
    }
    return sum;
  }
}
