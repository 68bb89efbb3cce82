package io.gradwire.transport.internal.netty;

import static org.assertj.core.api.Assertions.assertThat;

import io.netty.channel.IoHandlerFactory;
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
class CallerRunsEventLoopTest {
  private final CallerRunsEventLoop loop;

  /** A loop whose I/O thread resumes only when it is asked to. */
  private final CallerRunsEventLoop patient;

  CallerRunsEventLoopTest(boolean nativeCode) {
    loop = new CallerRunsEventLoop(ioHandlers(nativeCode));
    patient = new CallerRunsEventLoop(ioHandlers(nativeCode), TimeUnit.HOURS.toNanos(1));
  }

  @AfterEach
  void stop() throws InterruptedException {
    for (CallerRunsEventLoop each : List.of(loop, patient)) {
      Future<?> ended = each.shutdownGracefully(0, 5, TimeUnit.SECONDS);
      each.resumeIoThread();
      ended.sync();
    }
  }

  /** Returns once a task has run on this thread, which shows that the I/O thread is parked. */
  private static void takeOverLoop(CallerRunsEventLoop eventLoop) throws Exception {
    Future<Thread> runner;
    boolean[] turning = {false};
    do {
      Future<Thread> task = eventLoop.submit(Thread::currentThread);
      turning[0] = false;
      eventLoop.pollUntil(() -> turning[0] = task.isDone());
      runner = task;
    } while (!runner.get().equals(Thread.currentThread()) || !turning[0]);
  }

  private void assertIoThreadResumed() throws Exception {
    assertThat(patient.submit(Thread::currentThread).get(30, TimeUnit.SECONDS).getName())
        .startsWith("gradwire-io");
  }

  @Test
  void aPollersWritesRunAtOnceAndItKeepsTheLoopBetweenCalls() throws Exception {
    patient.beginCall();
    takeOverLoop(patient);
    patient.endCall();

    Future<Thread> runner = patient.submit(Thread::currentThread);
    patient.runQueuedTasksSoon();

    assertThat(runner.getNow()).isSameAs(Thread.currentThread());
  }

  @Test
  void anotherThreadsWritesResumeTheIoThread() throws Exception {
    takeOverLoop(patient);

    CompletableFuture.runAsync(patient::runQueuedTasksSoon).join();

    assertIoThreadResumed();
  }

  @Test
  void aPollerThatLeavesBytesUnwrittenResumesTheIoThread() throws Exception {
    patient.beginCall();
    takeOverLoop(patient);
    patient.execute(() -> patient.countUnwritten(1));

    patient.endCall();

    assertIoThreadResumed();
  }

  @Test
  void aPollerThatLeavesAnotherCallerWaitingResumesTheIoThread() throws Exception {
    patient.beginCall();
    patient.beginCall();
    takeOverLoop(patient);

    patient.endCall();

    assertIoThreadResumed();
  }

  @Test
  void theIoThreadResumesWhenPollingStops() throws Exception {
    loop.beginCall();
    takeOverLoop(loop);

    Thread runner = loop.schedule(Thread::currentThread, 1, TimeUnit.MILLISECONDS).get();

    assertThat(runner.getName()).startsWith("gradwire-io");
    assertThat(loop.inEventLoop()).isFalse();
  }

  @Test
  void aPollerGivesUpWhenNothingArrives() throws Exception {
    takeOverLoop(patient);

    patient.pollUntil(() -> false);

    assertIoThreadResumed();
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
      loop.beginCall();
      loop.execute(() -> list.add(number));
      loop.runQueuedTasksSoon();
      Future<?> added = loop.submit(() -> list.add(number + 1));
      loop.pollUntil(added::isDone);
      added.syncUninterruptibly();
      loop.endCall();
    }
  }

  @Test
  void theLoopShutsDownWhileACallerKeepsPolling() throws Exception {
    takeOverLoop(loop);

    Future<?> ended = loop.shutdownGracefully(0, 5, TimeUnit.SECONDS);
    while (!ended.isDone()) {
      loop.pollUntil(() -> true);
    }
    loop.pollUntil(() -> false);

    assertThat(loop.isTerminated()).isTrue();
  }

  @Test
  void aPollerKeepsItsInterrupt() throws Exception {
    takeOverLoop(loop);
    Thread.currentThread().interrupt();

    loop.pollUntil(() -> false);

    assertThat(Thread.interrupted()).isTrue();
    assertThat(loop.submit(() -> 7).get()).isEqualTo(7);
  }

  private static IoHandlerFactory ioHandlers(boolean nativeCode) {
    return (nativeCode ? ChannelProvider.tcp() : ChannelProvider.portable()).ioHandlerFactory();
  }
}
