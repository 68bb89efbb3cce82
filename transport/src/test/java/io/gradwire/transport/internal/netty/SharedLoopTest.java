package io.gradwire.transport.internal.netty;

import static org.assertj.core.api.Assertions.assertThat;

import io.netty.util.concurrent.Future;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.stream.IntStream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedClass;
import org.junit.jupiter.params.provider.ValueSource;

@ParameterizedClass
@ValueSource(booleans = {true, false})
class SharedLoopTest {
  private final SharedLoop loop;

  /** A loop whose I/O thread resumes only when it is asked to. */
  private final SharedLoop patient;

  SharedLoopTest(boolean nativeCode) {
    loop = new SharedLoop(new TcpMedium(nativeCode).ioHandlers());
    patient = new SharedLoop(new TcpMedium(nativeCode).ioHandlers(), TimeUnit.HOURS.toNanos(1));
  }

  @AfterEach
  void stop() throws InterruptedException {
    for (SharedLoop each : List.of(loop, patient)) {
      Future<?> ended = each.shutdownGracefully(0, 5, TimeUnit.SECONDS);
      each.recall();
      ended.sync();
    }
  }

  /** Returns once a task has run on this thread, which shows that the I/O thread is parked. */
  private static void borrow(SharedLoop lender) throws Exception {
    Future<Thread> runner;
    boolean[] turning = {false};
    do {
      Future<Thread> task = lender.submit(Thread::currentThread);
      turning[0] = false;
      lender.turnUntil(() -> turning[0] = task.isDone());
      runner = task;
    } while (!runner.get().equals(Thread.currentThread()) || !turning[0]);
  }

  private void assertOwnThreadIsBack() throws Exception {
    assertThat(patient.submit(Thread::currentThread).get(30, TimeUnit.SECONDS).getName())
        .startsWith("gradwire-io");
  }

  @Test
  void aGuestsOwnWritesGoAtOnceAndItKeepsTheLoopBetweenCalls() throws Exception {
    patient.grip();
    borrow(patient);
    patient.letGo();

    Future<Thread> runner = patient.submit(Thread::currentThread);
    patient.hasten();

    assertThat(runner.getNow()).isSameAs(Thread.currentThread());
  }

  @Test
  void anotherThreadsWritesBringTheOwnThreadBack() throws Exception {
    borrow(patient);

    CompletableFuture.runAsync(patient::hasten).join();

    assertOwnThreadIsBack();
  }

  @Test
  void aGuestThatLeavesBytesUnwrittenBringsTheOwnThreadBack() throws Exception {
    patient.grip();
    borrow(patient);
    patient.execute(() -> patient.countUnwritten(1));

    patient.letGo();

    assertOwnThreadIsBack();
  }

  @Test
  void aGuestThatLeavesAnotherCallerWaitingBringsTheOwnThreadBack() throws Exception {
    patient.grip();
    patient.grip();
    borrow(patient);

    patient.letGo();

    assertOwnThreadIsBack();
  }

  @Test
  void theOwnThreadTakesOverFromAGuestThatStopsWithoutAWord() throws Exception {
    loop.grip();
    borrow(loop);

    Thread runner = loop.schedule(Thread::currentThread, 1, TimeUnit.MILLISECONDS).get();

    assertThat(runner.getName()).startsWith("gradwire-io");
    assertThat(loop.inEventLoop()).isFalse();
  }

  @Test
  void aGuestGivesUpWhenNothingArrives() throws Exception {
    borrow(patient);

    patient.turnUntil(() -> false);

    assertOwnThreadIsBack();
  }

  @Test
  void tasksRunOneAtATimeAndInOrderWhoeverHoldsTheLoop() {
    int each = 3000;
    List<Integer> unguarded = new ArrayList<>();
    CompletableFuture<?>[] guests =
        IntStream.range(0, 3)
            .mapToObj(
                guest ->
                    CompletableFuture.runAsync(
                        () -> addInCalls(unguarded, guest * each, each),
                        task -> new Thread(task).start()))
            .toArray(CompletableFuture[]::new);
    CompletableFuture.allOf(guests).join();

    assertThat(unguarded).hasSize(3 * each).doesNotHaveDuplicates();
    assertThat(unguarded.stream().filter(number -> number < each).toList()).isSorted();
  }

  private void addInCalls(List<Integer> list, int first, int count) {
    for (int i = first; i < first + count; i += 2) {
      int number = i;
      loop.grip();
      loop.execute(() -> list.add(number));
      loop.hasten();
      Future<?> added = loop.submit(() -> list.add(number + 1));
      loop.turnUntil(added::isDone);
      added.syncUninterruptibly();
      loop.letGo();
    }
  }

  @Test
  void itEndsWhileAGuestKeepsTurning() throws Exception {
    borrow(loop);

    Future<?> ended = loop.shutdownGracefully(0, 5, TimeUnit.SECONDS);
    while (!ended.isDone()) {
      loop.turnUntil(() -> true);
    }
    loop.turnUntil(() -> false);

    assertThat(loop.isTerminated()).isTrue();
  }

  @Test
  void aGuestKeepsItsInterrupt() throws Exception {
    borrow(loop);
    Thread.currentThread().interrupt();

    loop.turnUntil(() -> false);

    assertThat(Thread.interrupted()).isTrue();
    assertThat(loop.submit(() -> 7).get()).isEqualTo(7);
  }
}
