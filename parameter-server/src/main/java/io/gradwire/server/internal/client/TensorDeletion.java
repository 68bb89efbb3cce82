package io.gradwire.server.internal.client;

import io.gradwire.server.internal.wire.Bodies;
import io.gradwire.server.internal.wire.Envelope;
import io.gradwire.server.internal.wire.Request;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.function.Supplier;

/** Deletes a tensor from all servers, for {@link Session#delete}. It first asks each server for the ID of the tensor with this name, and then deletes by ID, so that a repeated request cannot delete a later tensor of the same name. Server 0 comes last in both steps, so the tensor exists there until it is gone from all the others. */
record TensorDeletion(String name, Lines lines) {
  CompletableFuture<Void> run() {
    return Lines.onEach(lines.count() - 1, i -> lifeOn(i + 1))
        .thenCompose(others -> lifeOn(0).thenCompose(first -> deleteAll(first, others)));
  }

  private CompletableFuture<Long> lifeOn(int index) {
    Supplier<Envelope> query = () -> new Envelope(new Request.Delete(name, 0)::write, Bodies.NONE);
    return lines.get(index).open(query, query).thenApply(outcome -> outcome.answer().number());
  }

  /** A server that had no such tensor when asked may since have been given its range of server 0's tensor, so it is sent that ID. */
  private CompletableFuture<Void> deleteAll(long first, List<Long> others) {
    return Lines.onEach(
            others.size(), i -> deleteOn(i + 1, others.get(i) == 0 ? first : others.get(i)))
        .thenCompose(unused -> deleteOn(0, first));
  }

  private CompletableFuture<Void> deleteOn(int index, long life) {
    return lines
        .ask(index, new Request.Delete(name, life), Bodies.NONE)
        .thenRun(lines.get(index)::retire);
  }
}
