package io.gradwire.training.internal;

import io.gradwire.MismatchException;
import io.gradwire.compress.CheckpointException;
import io.gradwire.compress.Compression;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.internal.exchange.Call;
import io.gradwire.server.internal.client.Opening;
import io.gradwire.server.internal.run.Client;
import io.gradwire.server.internal.run.Handle;
import io.gradwire.server.internal.terms.Consistency;
import io.gradwire.server.internal.terms.Declaration;
import io.gradwire.server.internal.terms.Rule;
import io.gradwire.training.internal.checkpoint.RunLineage;
import java.util.List;
import java.util.Locale;
import java.util.function.BooleanSupplier;
import org.jspecify.annotations.Nullable;

/** Stores the lineage of weights that parameter servers hold, in a small tensor beside them. It therefore lasts as long as the weights do, and a joiner can read it. The tensor holds the encoded length and then one byte in each element, and is created only if the job saves or resumes. */
final class ServedLineage implements Checkpoints.LineageStore {
  private static final int LENGTH = 1 + RunLineage.MAX_BYTES;

  private final Client client;
  private final String name;
  private final Company members;
  private final BooleanSupplier keepsWeights;
  private @Nullable Handle handle;
  private RunLineage last;

  /** {@code serversAhead} says whether a resume has found the servers ahead of its checkpoint. */
  ServedLineage(
      Client client,
      String model,
      Company members,
      RunLineage first,
      BooleanSupplier keepsWeights) {
    this.keepsWeights = keepsWeights;
    this.client = client;
    last = first;
    this.members = members;
    name = model + " lineage";
  }

  private Handle handle() {
    if (handle == null) {
      Compression none = Compression.parse("none");
      Declaration declaration =
          new Declaration(
              Layout.flat(LENGTH),
              none,
              none,
              Consistency.parse("async"),
              Rule.parse("sgd:rate=1"),
              List.of());
      handle = client.open(name, new Opening(declaration, values(last), 0, 0, 1, 1));
    }
    return handle;
  }

  private static Tensor values(RunLineage lineage) {
    byte[] bytes = lineage.encode();
    float[] values = new float[LENGTH];
    values[0] = bytes.length;
    for (int i = 0; i < bytes.length; i++) {
      values[1 + i] = bytes[i];
    }
    return Tensor.wrap(values);
  }

  @Override
  public RunLineage lineage() {
    float[] values = new float[LENGTH];
    handle().call("checkpoint", session -> session.pull(Tensor.wrap(values)));
    byte[] bytes = new byte[Math.max(0, Math.min(RunLineage.MAX_BYTES, (int) values[0]))];
    for (int i = 0; i < bytes.length; i++) {
      bytes[i] = (byte) values[1 + i];
    }
    last =
        RunLineage.decode(bytes)
            .orElseThrow(
                () ->
                    new MismatchException(
                        "a client other than a replica has changed the tensor \""
                            + name
                            + "\"; give that client a tensor of another name"));
    return last;
  }

  /** The lineage as this worker last read or set it. */
  RunLineage last() {
    return last;
  }

  @Override
  public void setLineage(RunLineage lineage) {
    int run = lineage.attempt().run();
    if (keepsWeights.getAsBoolean()
        && !lineage.attempt().beganUnnamed()
        && run != lineage().attempt().run()) {
      throw new CheckpointException(
          String.format(
              Locale.ROOT,
              "the servers hold later weights of another run than the files named run-%08x; move"
                  + " those files elsewhere, or call restore to overwrite the servers' weights",
              run));
    }
    Call call = Call.of("restore");
    int leader;
    do {
      leader = members.gather(call, new byte[0]).firstKey();
      if (leader == members.rank()) {
        // Pull first: a server ignores an overwrite from a client that has not seen the previous
        // one.
        lineage();
        handle()
            .call("restore", session -> session.assign(values(lineage), 0).thenApply(done -> true));
      }
    } while (!members.gather(call, new byte[0]).containsKey(leader));
    last = lineage;
  }

  void close() {
    if (handle != null) {
      handle.close();
    }
  }
}
