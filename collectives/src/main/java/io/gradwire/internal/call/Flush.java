package io.gradwire.internal.call;

import static java.util.Objects.requireNonNull;

import io.gradwire.Round;
import io.gradwire.compress.Compression;
import io.gradwire.compress.Tensor;
import io.gradwire.internal.exchange.Call;
import io.gradwire.internal.exchange.Operation;
import io.gradwire.internal.exchange.Result;
import io.gradwire.internal.watch.Effort;
import java.util.List;
import java.util.function.BooleanSupplier;
import org.jspecify.annotations.Nullable;

/**
 * A reducer's round in which every element goes, and which leaves the reducer's state alone. It
 * bears the reducer's name, so that joiners who follow its model get the result.
 */
final class Flush implements Collective<Round> {
  private final String name;
  private final Averaging averaging;
  private final Tensor tensor;
  private final double weight;
  private final BooleanSupplier behind;
  private final Call door;
  private final Stopwatch watch = new Stopwatch();
  private Averaging.@Nullable Pass pass;

  /** {@code behind} says whether the tensor may be from before this worker caught up. */
  Flush(String name, Averaging averaging, Tensor tensor, double weight, BooleanSupplier behind) {
    this.name = name;
    this.averaging = averaging;
    this.tensor = tensor;
    this.weight = weight;
    this.behind = behind;
    door = Call.of(title(name)).with(tensor);
  }

  private static String title(String name) {
    return "flush \"" + name + "\"";
  }

  /** Eight bits are off by at most 0.4% of a block's largest element, at a quarter of the bytes. */
  static Compression compression(int worldSize) {
    return Compression.parse(worldSize == 1 ? "none" : "int8:feedback=false");
  }

  @Override
  public Call door() {
    return door;
  }

  @Override
  public Operation prepare(boolean stale) {
    Averaging.Pass next = averaging.new Pass(tensor, 0, watch);
    pass = next;
    if (!(stale || behind.getAsBoolean())) {
      watch.encoding(() -> next.contribute(weight, weight, 1));
    }
    return new Operation(
        door, door, name, next.offer(), averaging.maxResultBytes(), next::exchange);
  }

  @Override
  public Round finish(Result result, long bytesSent) {
    requireNonNull(pass).finish(door.title(), result);
    if (pass.offer().contributes()) {
      watch.contributed(tensor, pass.frameBytes());
    }
    return watch.finish(result, List.of(), bytesSent);
  }

  @Override
  public Effort effort() {
    return watch.effort();
  }

  /** Gives a joiner's model the result of a flush that it had no part in. */
  static void replay(String name, Averaging averaging, Result result, SharedModel model) {
    Stopwatch watch = new Stopwatch();
    averaging.new Pass(model.gradient(), 0, watch).replay(title(name), result);
    model.applyFlush(watch.finish(result, result.joined(), 0));
  }
}
