package io.gradwire.experiments.simulation.collectives;

import io.gradwire.ReduceOp;
import io.gradwire.compress.Tensor;
import io.gradwire.internal.call.AllGather;
import io.gradwire.internal.call.AllReduce;
import io.gradwire.internal.call.AllToAll;
import io.gradwire.internal.call.CallContext;
import io.gradwire.internal.call.CollectiveOp;
import io.gradwire.internal.call.ReduceScatter;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;

/**
 * One stateless collective call of a {@link SimWorkerCallMix}, and the sum of all inputs as
 * computed from the call's outputs.
 */
final class SimSummingCollective {
  final CollectiveOp call;

  private final int length;
  private final List<Tensor> outputs = new ArrayList<>();

  /**
   * The divisor of the outputs. In calls with a separate output for each rank, rank r is sent r + 1
   * times the input, so that a mix-up shows.
   */
  private int factor = 1;

  SimSummingCollective(SimWorkerCallMix.SumCollective kind, CallContext context, float[] input) {
    length = input.length;
    call =
        switch (kind) {
          case ALL_REDUCE -> {
            outputs.add(Tensor.wrap(input));
            yield AllReduce.of(context, outputs.get(0), ReduceOp.SUM);
          }
          case REDUCE_SCATTER -> {
            List<Tensor> inputs = scaledInputs(context, input);
            outputs.add(inputs.get(context.rank()));
            yield new ReduceScatter(context, inputs, outputs.get(0), ReduceOp.SUM);
          }
          case ALL_GATHER -> new AllGather(context, Tensor.wrap(input), nanFilledOutputs(context));
          case ALL_TO_ALL ->
              new AllToAll(context, scaledInputs(context, input), nanFilledOutputs(context));
        };
  }

  private List<Tensor> scaledInputs(CallContext context, float[] input) {
    factor = context.rank() + 1;
    float[] all = new float[length * context.worldSize()];
    for (int i = 0; i < all.length; i++) {
      int multiple = i / length + 1;
      all[i] = input[i % length] * multiple;
    }
    return Tensor.wrap(all).split(context.worldSize());
  }

  private List<Tensor> nanFilledOutputs(CallContext context) {
    float[] all = new float[length * context.worldSize()];
    Arrays.fill(all, Float.NaN);
    outputs.addAll(Tensor.wrap(all).split(context.worldSize()));
    return outputs;
  }

  float[] sum() {
    float[] sum = new float[length];
    float[] addend = new float[length];
    for (Tensor output : outputs) {
      output.read(0, addend, 0, length);
      for (int i = 0; i < length; i++) {
        sum[i] += addend[i] / factor;
      }
    }
    return sum;
  }
}
