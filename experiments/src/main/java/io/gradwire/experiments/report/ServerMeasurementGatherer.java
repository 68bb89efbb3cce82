package io.gradwire.experiments.report;

import io.gradwire.compress.Compression;
import io.gradwire.compress.Layout;
import io.gradwire.internal.exchange.CallSignature;
import io.gradwire.internal.group.WorkerContext;
import io.gradwire.internal.settings.WorkerSettings;
import io.gradwire.server.internal.client.PushArguments;
import io.gradwire.server.internal.client.ServerTensorOpenArguments;
import io.gradwire.server.internal.client.ServerTensorSession;
import io.gradwire.server.internal.config.ConsistencyMode;
import io.gradwire.server.internal.config.ServerTensorDescriptor;
import io.gradwire.server.internal.config.UpdateRuleSpec;
import io.gradwire.server.internal.runtime.DefaultServerClient;
import io.gradwire.server.internal.runtime.RemoteTensor;
import io.gradwire.server.internal.wire.PushMetadata;
import java.util.List;
import java.util.SortedMap;
import java.util.TreeMap;

/**
 * A {@link MeasurementGatherer} for workers that use parameter servers. The workers open a dummy
 * tensor that is never updated, and attach their payloads to pushes. The first server drops a
 * worker that has died, and admits one that was restarted.
 */
final class ServerMeasurementGatherer implements MeasurementGatherer {
  private final DefaultServerClient client;
  private final RemoteTensor tensor;
  private final int rank;
  private List<Integer> members;

  ServerMeasurementGatherer(WorkerContext workerContext) {
    WorkerSettings settings = workerContext.settings();
    Compression none = Compression.parse("none");
    ServerTensorDescriptor descriptor =
        new ServerTensorDescriptor(
            Layout.flat(settings.serverSettings().addresses().size()),
            none,
            none,
            ConsistencyMode.ASYNC,
            UpdateRuleSpec.parse("sum"),
            List.of());
    rank = workerContext.rank();
    members = List.of(rank);
    client = DefaultServerClient.of(workerContext);
    try {
      tensor =
          client.open(
              "report",
              new ServerTensorOpenArguments(
                  descriptor, null, 0, 0, settings.size(), settings.minMembers()));
    } catch (RuntimeException e) {
      client.close();
      throw e;
    }
  }

  @Override
  public void checkAtStart(CallSignature call) {
    if (tensor.call("join", ServerTensorSession::join)) {
      gather(call, new byte[0]);
    }
  }

  @Override
  public SortedMap<Integer, byte[]> gather(CallSignature call, byte[] payload) {
    PushMetadata metadata = new PushMetadata(true, call, payload);
    SortedMap<Integer, byte[]> payloads =
        new TreeMap<>(tensor.push(new PushArguments(null, 0, 0, metadata, null, true)).notes());
    members = List.copyOf(payloads.keySet());
    return payloads;
  }

  @Override
  public List<Integer> members() {
    return members;
  }

  /** Servers do not report who has been a member longest, so the lowest rank prints the report. */
  @Override
  public boolean isReporter() {
    return members.get(0) == rank;
  }

  @Override
  public void close() {
    client.close();
  }
}
