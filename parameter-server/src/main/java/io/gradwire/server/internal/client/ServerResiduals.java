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

/** The error-feedback residuals of some servers' pull codecs, which a worker saves in its checkpoint or restores from it. The rounds must be waiting for that worker, so that the residuals do not change meanwhile. */
public final class ServerResiduals {
  private static final String ENTRY = "server-residual/";

  private final Map<Integer, Frame> byServer = new TreeMap<>();

  private ServerResiduals() {}

  /** Fetches the residuals that one member saves. Servers are assigned to members round-robin. */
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

  /** Sends the residuals in a checkpoint to their servers. The checkpoint must have been saved with the same number of servers. */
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
