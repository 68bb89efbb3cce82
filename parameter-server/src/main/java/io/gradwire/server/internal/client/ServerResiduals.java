package io.gradwire.server.internal.client;

import io.gradwire.compress.Frame;
import io.gradwire.compress.internal.checkpoint.Checkpoint;
import io.gradwire.compress.internal.checkpoint.Contents;
import io.gradwire.internal.wire.MalformedException;
import io.gradwire.server.internal.store.Frames;
import io.gradwire.server.internal.wire.Bodies;
import io.gradwire.server.internal.wire.Request;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.concurrent.CompletableFuture;
import java.util.stream.IntStream;

/**
 * What some servers have yet to send of the rounds' means, on its way to or from a worker's
 * checkpoint. The rounds must be waiting for that worker, so that nothing changes meanwhile.
 */
public final class ServerResiduals {
  private static final String ENTRY = "server-residual/";

  private final Map<Integer, Frame> byServer = new TreeMap<>();

  private ServerResiduals() {}

  /** Fetches one member's part, where the members take turns at the servers. */
  public static CompletableFuture<ServerResiduals> fetch(Session session, int member, int members) {
    ServerResiduals fetched = new ServerResiduals();
    List<Integer> servers =
        IntStream.range(0, session.lines.count())
            .filter(i -> i % members == member)
            .boxed()
            .toList();
    return Lines.onEach(servers.size(), i -> fetched.fetchFrom(session, servers.get(i)))
        .thenApply(unused -> fetched);
  }

  private CompletableFuture<Void> fetchFrom(Session session, int server) {
    return session
        .lines
        .ask(server, new Request.SaveResidual(), Bodies.NONE)
        .thenRun(
            () -> {
              Frame residual = session.hauls.get(server).takeHandout();
              if (residual == null) {
                throw new MalformedException("sent no residual");
              }
              byServer.put(server, residual);
            });
  }

  public void save(Contents out) {
    byServer.forEach((server, residual) -> Frames.put(out, ENTRY + server, residual));
  }

  /** Gives the servers those that a checkpoint holds, which was saved with as many servers. */
  public static CompletableFuture<?> restore(Session session, Checkpoint in) {
    List<Integer> servers =
        IntStream.range(0, session.lines.count()).filter(i -> in.has(ENTRY + i)).boxed().toList();
    return Lines.onEach(
        servers.size(),
        i ->
            session.lines.ask(
                servers.get(i),
                new Request.RestoreResidual(session.clock),
                Frames.read(in, ENTRY + servers.get(i))));
  }
}
