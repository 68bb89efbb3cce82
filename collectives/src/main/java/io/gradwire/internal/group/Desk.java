package io.gradwire.internal.group;

import static java.util.Objects.requireNonNull;

import io.gradwire.internal.call.Shipment;
import io.gradwire.internal.protocol.Participant;
import io.gradwire.internal.protocol.Task;
import io.gradwire.internal.protocol.Transfer;
import io.gradwire.internal.watch.Activity;
import io.gradwire.internal.watch.Watch;
import java.time.Duration;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ExecutionException;
import java.util.function.Function;
import java.util.function.Supplier;

/** Where a member's public calls come in, blocking or asynchronous, and get their turn. */
final class Desk {
  /** The ranks to which a {@link Hotline} is open. */
  final Set<Integer> hotlines = ConcurrentHashMap.newKeySet();

  private final Turns turns;
  private final Driver driver;
  private final Errands errands = new Errands();
  private final Watch watch;

  Desk(Turns turns, Driver driver, Watch watch) {
    this.watch = watch;
    this.turns = turns;
    this.driver = driver;
  }

  boolean hasEnded() {
    return turns.hasEnded();
  }

  void awaitErrands() {
    try {
      errands.awaitEarlier();
    } catch (InterruptedException e) {
      throw driver.named(driver.interrupted(""));
    }
  }

  /** Runs a public call after those before it, on another thread. */
  <T> CompletableFuture<T> later(Supplier<T> call) {
    turns.requireOpen();
    return errands.submit(call);
  }

  CompletableFuture<Void> shipLater(Shipment shipment) {
    return shipLater(shipment, shipment.outcome());
  }

  @SuppressWarnings("FutureReturnValueIgnored") // The action cannot fail.
  CompletableFuture<Void> shipLater(Transfer shipment, CompletableFuture<Void> ended) {
    turns.requireOpen();
    driver.requireIntact();
    CompletableFuture<Void> named = new CompletableFuture<>();
    CompletableFuture<Void> outcome = errands.track(named);
    long startNs = System.nanoTime();
    ended.whenComplete(
        (none, failure) -> {
          if (failure == null) {
            shipped(shipment, startNs);
            named.complete(null);
          } else {
            driver.markTold();
            named.completeExceptionally(driver.named((RuntimeException) failure));
          }
        });
    driver.start(shipment, errands.earlier());
    return outcome;
  }

  private void shipped(Transfer shipment, long startNs) {
    watch.called(
        shipment.sends() ? "send" : "receive", Activity.BESIDE_ROUNDS, startNs, shipment::effort);
  }

  void ship(Shipment shipment) {
    ship(shipment, shipment.outcome());
  }

  /** The transfer has a deadline of its own. */
  void ship(Transfer shipment, CompletableFuture<Void> ended) {
    turns.requireOpen();
    driver.requireIntact();
    long startNs = System.nanoTime();
    driver.start(shipment, errands.earlier());
    try {
      ended.get();
      watch.waited(List.of(shipment.rank()), startNs);
      shipped(shipment, startNs);
    } catch (ExecutionException e) {
      driver.markTold();
      throw driver.named((RuntimeException) requireNonNull(e.getCause()).fillInStackTrace());
    } catch (InterruptedException e) {
      throw driver.named(driver.interrupted(shipment.heading()));
    }
  }

  /**
   * Runs one public call after the asynchronous ones, if the group is intact and no other is
   * running.
   */
  <T> T call(Supplier<T> body) {
    awaitErrands();
    return turns.call(
        () -> {
          driver.requireIntact();
          return body.get();
        });
  }

  void between(Runnable action) {
    awaitErrands();
    turns.between(action);
  }

  /** Ends the threads, once every call fails at once. */
  void close() {
    errands.close(Station.LAST_WORDS);
  }

  /** Makes a call that is one task of the protocol. */
  <T> T await(Function<Participant, Task<T>> start, Duration timeout, String remedy) {
    return call(() -> driver.await(start, timeout, remedy));
  }
}
