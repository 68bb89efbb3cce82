package io.gradwire.server.internal.client;

import io.gradwire.internal.wire.ChunkedMessage;
import io.gradwire.server.internal.wire.ClientRequest;
import io.gradwire.server.internal.wire.MessageBodies;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.function.Supplier;

/**
 * Deletes a tensor from all servers, for {@link TensorSession#delete}. It first asks each server
 * for the ID of the tensor with this name, and then deletes by ID, so that a repeated request
 * cannot delete a later tensor of the same name. Server 0 comes last in both steps, so the tensor
 * exists there until it is gone from all the others.
 */
record TensorDeletion(String name, ServerLinks links) {
  CompletableFuture<Void> run() {
    return ServerLinks.forEachServer(links.count() - 1, i -> queryTensorId(i + 1))
        .thenCompose(
            otherServerIds ->
                queryTensorId(0)
                    .thenCompose(firstServerId -> deleteAll(firstServerId, otherServerIds)));
  }

  private CompletableFuture<Long> queryTensorId(int index) {
    Supplier<ChunkedMessage> query =
        () -> new ChunkedMessage(new ClientRequest.Delete(name, 0)::write, MessageBodies.NONE);
    return links.get(index).open(query, query).thenApply(outcome -> outcome.answer().number());
  }

  /**
   * A server that had no such tensor when asked may since have been given its range of server 0's
   * tensor, so it is sent that ID.
   */
  private CompletableFuture<Void> deleteAll(long firstServerId, List<Long> otherServerIds) {
    return ServerLinks.forEachServer(
            otherServerIds.size(),
            i ->
                deleteOn(i + 1, otherServerIds.get(i) == 0 ? firstServerId : otherServerIds.get(i)))
        .thenCompose(unused -> deleteOn(0, firstServerId));
  }

  private CompletableFuture<Void> deleteOn(int index, long tensorId) {
    return links
        .sendRequest(index, new ClientRequest.Delete(name, tensorId), MessageBodies.NONE)
        .thenRun(links.get(index)::shutDown);
  }
}
