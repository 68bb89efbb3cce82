package io.gradwire.server.internal.client;

import static io.gradwire.server.internal.client.ServerLinks.onEach;

import io.gradwire.compress.Frame;
import io.gradwire.compress.internal.checkpoint.CheckpointEntryReader;
import io.gradwire.compress.internal.checkpoint.CheckpointWriter;
import io.gradwire.internal.wire.MalformedMessageException;
import io.gradwire.server.internal.store.CheckpointFrames;
import io.gradwire.server.internal.wire.ClientRequest;
import java.util.List;
import java.util.concurrent.CompletableFuture;

/**
 * Saves the error-feedback residuals of the servers' pull codecs in a worker's checkpoint, and
 * restores them. The rounds must be waiting for that worker, so that they do not change meanwhile.
 */
public final class ServerResiduals {
  private static final String ENTRY = "server-residual/";

  private ServerResiduals() {}

  /** Adds the residuals that one member saves. Servers are assigned to members round-robin. */
  public static CompletableFuture<?> save(
      TensorSession session, int member, int members, CheckpointWriter out) {
    List<ServerLink> own =
        session.links.all.stream().filter(link -> link.index % members == member).toList();
    return onEach(own, link -> link.send(new ClientRequest.SaveResidual()))
        .thenRun(() -> own.forEach(link -> addFetched(link, out)));
  }

  private static void addFetched(ServerLink link, CheckpointWriter out) {
    Frame residual = link.receiver().takeBlob();
    if (residual == null) {
      throw new MalformedMessageException("sent no residual");
    }
    CheckpointFrames.put(out, ENTRY + link.index, residual);
  }

  /** Sends a checkpoint's residuals to their servers, which must be as many as at the save. */
  public static CompletableFuture<?> restore(TensorSession session, CheckpointEntryReader in) {
    ClientRequest request = new ClientRequest.RestoreResidual(session.clock);
    return onEach(
        session.links.all.stream().filter(link -> in.has(ENTRY + link.index)).toList(),
        link -> {
          Frame residual = CheckpointFrames.read(in, ENTRY + link.index);
          return link.send(() -> request.toMessage(residual));
        });
  }
}
