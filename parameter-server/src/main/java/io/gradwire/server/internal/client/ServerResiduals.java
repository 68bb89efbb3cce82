package io.gradwire.server.internal.client;

import io.gradwire.compress.Frame;
import io.gradwire.compress.internal.checkpoint.CheckpointEntryReader;
import io.gradwire.compress.internal.checkpoint.CheckpointWriter;
import io.gradwire.internal.wire.MalformedMessageException;
import io.gradwire.server.internal.store.CheckpointFrames;
import io.gradwire.server.internal.wire.ClientRequest;
import io.gradwire.server.internal.wire.MessageBodies;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.concurrent.CompletableFuture;
import java.util.stream.IntStream;

/**
 * The error-feedback residuals of some servers' pull codecs, which a worker saves in its checkpoint
 * or restores from it. The rounds must be waiting for that worker, so that the residuals do not
 * change meanwhile.
 */
public final class ServerResiduals {
  private static final String ENTRY = "server-residual/";

  private final Map<Integer, Frame> byServer = new TreeMap<>();

  private ServerResiduals() {}

  /** Fetches the residuals that one member saves. Servers are assigned to members round-robin. */
  public static CompletableFuture<ServerResiduals> fetch(
      TensorSession session, int member, int members) {
    ServerResiduals fetched = new ServerResiduals();
    List<Integer> servers =
        IntStream.range(0, session.links.count())
            .filter(i -> i % members == member)
            .boxed()
            .toList();
    return ServerLinks.forEachServer(
            servers.size(), i -> fetched.fetchFrom(session, servers.get(i)))
        .thenApply(unused -> fetched);
  }

  private CompletableFuture<Void> fetchFrom(TensorSession session, int server) {
    return session
        .links
        .sendRequest(server, new ClientRequest.SaveResidual(), MessageBodies.NONE)
        .thenRun(
            () -> {
              Frame residual = session.receivers.get(server).takeBlob();
              if (residual == null) {
                throw new MalformedMessageException("sent no residual");
              }
              byServer.put(server, residual);
            });
  }

  public void save(CheckpointWriter out) {
    byServer.forEach((server, residual) -> CheckpointFrames.put(out, ENTRY + server, residual));
  }

  /**
   * Sends the residuals in a checkpoint to their servers. The checkpoint must have been saved with
   * the same number of servers.
   */
  public static CompletableFuture<?> restore(TensorSession session, CheckpointEntryReader in) {
    List<Integer> servers =
        IntStream.range(0, session.links.count()).filter(i -> in.has(ENTRY + i)).boxed().toList();
    return ServerLinks.forEachServer(
        servers.size(),
        i ->
            session.links.sendRequest(
                servers.get(i),
                new ClientRequest.RestoreResidual(session.clock),
                CheckpointFrames.read(in, ENTRY + servers.get(i))));
  }
}
