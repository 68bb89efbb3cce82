package io.gradwire.server.internal.training;

import io.gradwire.MismatchException;
import io.gradwire.compress.CheckpointException;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.internal.exchange.CallSignature;
import io.gradwire.server.TensorOptions;
import io.gradwire.server.internal.runtime.DefaultServerClient;
import io.gradwire.server.internal.runtime.RemoteTensor;
import io.gradwire.training.internal.agreement.ByteTensors;
import io.gradwire.training.internal.checkpoint.GroupCheckpointer;
import io.gradwire.training.internal.checkpoint.RunLineage;
import java.util.Arrays;
import java.util.Locale;
import java.util.function.BooleanSupplier;
import org.jspecify.annotations.Nullable;

/**
 * Stores the lineage of weights that parameter servers hold, in a small tensor beside them. It
 * therefore lasts as long as the weights do, and a joiner can read it. The tensor holds the encoded
 * length and then one byte in each element, and is created only if the job saves or resumes.
 */
final class ServerLineageStore implements GroupCheckpointer.LineageStore {
  private static final int LENGTH = 1 + RunLineage.MAX_BYTES;

  private final DefaultServerClient client;
  private final String name;
  private final ServerReplicaGroup group;
  private final BooleanSupplier serversAhead;
  private @Nullable RemoteTensor tensor;
  private RunLineage last;

  /** {@code serversAhead} says whether a resume has found the servers ahead of its checkpoint. */
  ServerLineageStore(
      DefaultServerClient client,
      String model,
      ServerReplicaGroup group,
      RunLineage initial,
      BooleanSupplier serversAhead) {
    this.serversAhead = serversAhead;
    this.client = client;
    last = initial;
    this.group = group;
    name = model + " lineage";
  }

  private RemoteTensor tensor() {
    if (tensor == null) {
      TensorOptions options = TensorOptions.defaults().consistency("async").rule("sgd:rate=1");
      tensor = client.init(name, Layout.flat(LENGTH), toTensor(last), options);
    }
    return tensor;
  }

  private static Tensor toTensor(RunLineage lineage) {
    byte[] bytes = lineage.encode();
    float[] values = new float[LENGTH];
    values[0] = bytes.length;
    System.arraycopy(ByteTensors.pack(bytes), 0, values, 1, bytes.length);
    return Tensor.wrap(values);
  }

  @Override
  public RunLineage lineage() {
    float[] values = new float[LENGTH];
    tensor().call("checkpoint", session -> session.pull(Tensor.wrap(values)));
    int length = Math.max(0, Math.min(RunLineage.MAX_BYTES, (int) values[0]));
    last =
        RunLineage.decode(ByteTensors.unpack(Arrays.copyOfRange(values, 1, 1 + length)))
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
    if (serversAhead.getAsBoolean()
        && !lineage.attempt().beganFromLegacyFiles()
        && run != lineage().attempt().run()) {
      throw new CheckpointException(
          String.format(
              Locale.ROOT,
              "the servers hold later weights of another run than the files named run-%08x; move"
                  + " those files elsewhere, or call restore to overwrite the servers' weights",
              run));
    }
    group.runOnLeader(
        CallSignature.of("restore"),
        () -> {
          // A server ignores an overwrite from a client that has not pulled the previous one.
          lineage();
          tensor().call("restore", session -> session.assign(toTensor(lineage), 0));
        });
    last = lineage;
  }

  void close() {
    if (tensor != null) {
      tensor.close();
    }
  }
}
