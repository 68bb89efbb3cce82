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

/** Orders a communicator's public calls, blocking and asynchronous, and passes them to the {@link Driver}. Collective calls run one at a time; sends and receives run concurrently with them. */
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

  /** Runs a public call on another thread, after all earlier ones. */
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

  /** Runs a send or a receive, and waits for it. The transfer enforces its own deadline. */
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

  /** Waits for earlier asynchronous calls, then runs one public call. Throws if the group has failed or another thread is inside a call. */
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

  /** Stops the threads. Call it only once every remaining call fails immediately. */
  void close() {
    errands.close(Station.LAST_WORDS);
  }

  /** Runs a public call that consists of one protocol task. */
  <T> T await(Function<Participant, Task<T>> start, Duration timeout, String remedy) {
    return call(() -> driver.await(start, timeout, remedy));
  }
}
