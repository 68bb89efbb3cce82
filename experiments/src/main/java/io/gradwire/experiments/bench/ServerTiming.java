package io.gradwire.experiments.bench;

import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.server.Receipt;
import io.gradwire.server.ServerClient;
import io.gradwire.server.ServerTensor;
import io.gradwire.server.TensorOptions;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.SplittableRandom;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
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
public record ServerTiming(double roundMs, double bytesSent, double bytesReceived, long wrong) {
  private static final Duration CONNECT_TIMEOUT = Duration.ofSeconds(30);

  /** One client, with its gradient and its result. */
  @SuppressWarnings("ArrayRecordComponent") // Never compared.
  private record BenchmarkClient(
      ServerClient client, ServerTensor tensor, float[] gradient, float[] mean) {}

  /** {@code servers} lists addresses in the format of {@code GRADWIRE_SERVERS}. */
  public static ServerTiming measure(
      String servers, int clients, int length, int warmUps, int rounds) {
    List<ServerClient> open = new ArrayList<>();
    try {
      List<BenchmarkClient> benchmarkClients = new ArrayList<>();
      for (int rank = 0; rank < clients; rank++) {
        ServerClient client =
            ServerClient.builder().servers(servers).rank(rank).joinTimeout(CONNECT_TIMEOUT).build();
        open.add(client);
        ServerTensor tensor =
            client.init("dense", Layout.flat(length), TensorOptions.defaults().workers(clients));
        SplittableRandom random = new SplittableRandom(rank);
        float[] gradient = new float[length];
        for (int i = 0; i < length; i++) {
          gradient[i] = (float) random.nextGaussian();
        }
        benchmarkClients.add(new BenchmarkClient(client, tensor, gradient, new float[length]));
      }
      run(benchmarkClients, warmUps);
      long sentBefore = total(open, ServerClient::bytesSent);
      long receivedBefore = total(open, ServerClient::bytesReceived);
      long startNs = System.nanoTime();
      run(benchmarkClients, rounds);
      return new ServerTiming(
          (System.nanoTime() - startNs) / 1e6 / rounds,
          (double) (total(open, ServerClient::bytesSent) - sentBefore) / rounds,
          (double) (total(open, ServerClient::bytesReceived) - receivedBefore) / rounds,
          countWrong(benchmarkClients, length));
    } finally {
      open.forEach(ServerClient::close);
    }
  }

  private static long total(List<ServerClient> clients, ToLongFunction<ServerClient> count) {
    return clients.stream().mapToLong(count).sum();
  }

  private static void run(List<BenchmarkClient> benchmarkClients, int rounds) {
    try {
      for (int round = 0; round < rounds; round++) {
        List<CompletableFuture<Receipt>> calls =
            benchmarkClients.stream()
                .map(
                    each ->
                        each.tensor.pushPullAsync(
                            Tensor.wrap(each.gradient), 1, Tensor.wrap(each.mean)))
                .toList();
        calls.forEach(CompletableFuture::join);
      }
    } catch (CompletionException e) {
      throw e.getCause() instanceof RuntimeException cause ? cause : e;
    }
  }

  /**
   * Every client must have the same bits as the first, and those must equal the mean up to
   * rounding.
   */
  private static long countWrong(List<BenchmarkClient> benchmarkClients, int length) {
    long wrong = 0;
    for (int i = 0; i < length; i++) {
      double sum = 0;
      for (BenchmarkClient benchmarkClient : benchmarkClients) {
        sum += benchmarkClient.gradient[i];
      }
      float first = benchmarkClients.get(0).mean[i];
      boolean right = Math.abs(first - sum / benchmarkClients.size()) < 1e-5;
      for (BenchmarkClient benchmarkClient : benchmarkClients) {
        wrong += right && benchmarkClient.mean[i] == first ? 0 : 1;
      }
    }
    return wrong;
  }

  /** The throughput, summed over both directions. */
  public double megabitsPerSecond() {
    return Byte.SIZE * (bytesSent + bytesReceived) / roundMs / 1e3;
  }
}
