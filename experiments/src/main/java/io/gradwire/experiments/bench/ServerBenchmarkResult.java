package io.gradwire.experiments.bench;

import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.experiments.report.TimingStatistics;
import io.gradwire.server.Receipt;
import io.gradwire.server.ServerClient;
import io.gradwire.server.ServerTensor;
import io.gradwire.server.TensorOptions;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.function.ToLongFunction;

/**
 * The timing of dense rounds through parameter servers, with all clients in this process. Used by
 * {@code bench servers}.
 *
 * @param roundMs the mean time of a round, which is one push-pull by every client
 * @param bytesSent the bytes that all clients together wrote to their sockets in a round
 * @param bytesReceived the bytes that they read in a round
 * @param wrong the number of elements in the clients' last results that are not the mean
 */
record ServerBenchmarkResult(double roundMs, long bytesSent, long bytesReceived, long wrong) {
  private static final Duration CONNECT_TIMEOUT = Duration.ofSeconds(30);

  /** One client, with its gradient and its result. */
  @SuppressWarnings("ArrayRecordComponent") // Never compared.
  private record PushingWorker(ServerTensor tensor, float[] gradient, float[] mean) {
    CompletableFuture<Receipt> pushPull() {
      return tensor.pushPullAsync(Tensor.wrap(gradient), 1, Tensor.wrap(mean));
    }
  }

  /** {@code servers} lists addresses in the format of {@code GRADWIRE_SERVERS}. */
  static ServerBenchmarkResult measure(
      String servers, int clients, int length, int warmUps, int rounds) {
    List<ServerClient> open = new ArrayList<>();
    try {
      List<PushingWorker> workers = new ArrayList<>();
      for (int rank = 0; rank < clients; rank++) {
        ServerClient client =
            ServerClient.builder().servers(servers).rank(rank).joinTimeout(CONNECT_TIMEOUT).build();
        open.add(client);
        ServerTensor tensor =
            client.init("dense", Layout.flat(length), TensorOptions.defaults().workers(clients));
        float[] gradient = AllReduceBenchmarkResult.gaussian(rank, length);
        workers.add(new PushingWorker(tensor, gradient, new float[length]));
      }
      run(workers, warmUps);
      long sentBefore = total(open, ServerClient::bytesSent);
      long receivedBefore = total(open, ServerClient::bytesReceived);
      double ms = TimingStatistics.millisOf(() -> run(workers, rounds));
      return new ServerBenchmarkResult(
          ms / rounds,
          (total(open, ServerClient::bytesSent) - sentBefore) / rounds,
          (total(open, ServerClient::bytesReceived) - receivedBefore) / rounds,
          countWrong(workers, length));
    } finally {
      open.forEach(ServerClient::close);
    }
  }

  private static long total(List<ServerClient> clients, ToLongFunction<ServerClient> count) {
    return clients.stream().mapToLong(count).sum();
  }

  private static void run(List<PushingWorker> workers, int rounds) {
    for (int round = 0; round < rounds; round++) {
      List<CompletableFuture<Receipt>> calls =
          workers.stream().map(PushingWorker::pushPull).toList();
      calls.forEach(ShardingBenchmarkResult::await);
    }
  }

  /**
   * Every client must have the same bits as the first, and those must equal the mean up to
   * rounding.
   */
  private static long countWrong(List<PushingWorker> workers, int length) {
    long wrong = 0;
    for (int i = 0; i < length; i++) {
      double sum = 0;
      for (PushingWorker worker : workers) {
        sum += worker.gradient[i];
      }
      float first = workers.get(0).mean[i];
      boolean right = Math.abs(first - sum / workers.size()) < 1e-5;
      for (PushingWorker worker : workers) {
        wrong += right && worker.mean[i] == first ? 0 : 1;
      }
    }
    return wrong;
  }

  /** The throughput, summed over both directions. */
  double megabitsPerSecond() {
    return Byte.SIZE * (bytesSent + bytesReceived) / roundMs / 1e3;
  }
}
