package io.gradwire.server;

import static io.gradwire.server.WorkerSteps.SUM;
import static io.gradwire.server.WorkerSteps.filled;
import static io.gradwire.server.WorkerSteps.gradient;
import static io.gradwire.server.WorkerSteps.options;
import static io.gradwire.server.WorkerSteps.pull;
import static io.gradwire.server.WorkerSteps.push;
import static io.gradwire.server.WorkerSteps.pushAll;
import static io.gradwire.server.WorkerSteps.pushAsync;
import static org.assertj.core.api.Assertions.assertThat;

import io.gradwire.compress.Compression;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.server.internal.wire.ClientHello;
import io.gradwire.transport.internal.CloseReason;
import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.InboundMessage;
import io.gradwire.transport.internal.Transport;
import io.gradwire.transport.internal.TransportSettings;
import io.gradwire.transport.internal.netty.ChannelProvider;
import io.gradwire.transport.internal.netty.NettyTransport;
import io.gradwire.transport.internal.trust.ExpectedPeer;
import java.io.IOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.Socket;
import java.net.SocketException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.charset.StandardCharsets;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.SplittableRandom;
import java.util.concurrent.CompletableFuture;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

/** Tests broken connections, and clients that die, stall or misbehave. */
@Tag("slow")
class NetworkFaultsTest {
  private static final Layout TWO = Layout.flat(2);

  @ParameterizedTest
  @CsvSource({"sync,none", "async,topk:density=1"})
  void aPushIsAppliedOnceWhereverItsRequestOrReplyIsCut(String mode, String codec)
      throws Exception {
    try (LoopbackCluster cluster = new LoopbackCluster(1);
        FaultyProxy proxy = new FaultyProxy(cluster.server(0).port())) {
      TensorOptions options = options(mode, "sum").pushes(Compression.parse(codec));
      ServerTensor tensor = cluster.client(proxy).init("t", TWO, options);
      Tensor update = Tensor.wrap(new float[] {1, 3});
      float[] out = new float[2];
      tensor.pushPull(update, 1, Tensor.wrap(out));
      Receipt usual = tensor.pushPull(update, 1, Tensor.wrap(out));
      int pushes = 2;
      for (FaultyProxy.Valve valve : List.of(proxy.up, proxy.down)) {
        long bytes = valve == proxy.up ? usual.bytesSent() : usual.bytesReceived();
        for (long at = bytes - 1; at >= 0; at -= 3) {
          valve.holdAfter(at);
          CompletableFuture<Receipt> call = tensor.pushPullAsync(update, 1, Tensor.wrap(out));
          valve.awaitHeld();
          proxy.cut();
          assertThat(call.join().version()).isEqualTo(++pushes);
          assertThat(call.join().contributors()).containsExactly(0);
          assertThat(out).as("cut at byte %d", at).containsExactly(pushes, 3 * pushes);
        }
      }
    }
  }

  @Test
  void initSurvivesABrokenConnectionAtAnyStage() throws Exception {
    float[] start = gradient(0, 0, Layout.flat(20));
    try (LoopbackCluster cluster = new LoopbackCluster(1);
        FaultyProxy proxy = new FaultyProxy(cluster.server(0).port())) {
      for (int at = 0; at < 280; at += 20) {
        String name = "t" + at;
        FaultyProxy.Valve valve = at % 40 == 0 || at > 100 ? proxy.up : proxy.down;
        try (ServerClient client = cluster.client(proxy)) {
          valve.holdAfter(at);
          CompletableFuture<ServerTensor> call =
              CompletableFuture.supplyAsync(
                  () -> client.init(name, Layout.flat(20), Tensor.wrap(start), SUM));
          valve.awaitHeld();
          proxy.cut();
          assertThat(pull(call.join())).as("cut at byte %d", at).isEqualTo(start);
        }
      }
    }
  }

  @ParameterizedTest
  @ValueSource(booleans = {false, true})
  void theOthersGoOnWithoutADeadOrSilentWorkerWhichCanComeBack(boolean silent) throws Exception {
    try (LoopbackCluster cluster =
            new LoopbackCluster(1, (index, server) -> server.peerTimeout(Duration.ofSeconds(1)));
        FaultyProxy proxy = new FaultyProxy(cluster.server(0).port())) {
      List<ServerClient> clients = List.of(cluster.client(1), cluster.client(proxy));
      List<List<ServerTensor>> tensors = new ArrayList<>();
      for (String mode : List.of("sync", "ssp:1")) {
        TensorOptions options = options(mode, "sum").workers(2);
        List<ServerTensor> pair =
            clients.stream().map(each -> each.init(mode, TWO, options)).toList();
        pushAll(pair, 1, 1);
        tensors.add(pair);
      }
      if (silent) {
        proxy.up.holdAfter(0);
      } else {
        proxy.setDead(true);
      }
      List<CompletableFuture<Receipt>> late =
          tensors.stream().map(pair -> pushAsync(pair.get(1), 100, 100)).toList();
      for (List<ServerTensor> pair : tensors) {
        assertThat(push(pair.get(0), 1, 1).contributors()).containsExactly(1);
        push(pair.get(0), 1, 1);
        assertThat(pull(pair.get(0))).containsOnly(4);
        pair.get(0).close();
      }
      proxy.setDead(false);
      late.forEach(call -> assertThat(call.join().contributors()).containsExactly(0));
      tensors.forEach(pair -> assertThat(pull(pair.get(1))).containsOnly(104));
    }
  }

  @Test
  void aPushThatStallsWithAllOfTheBufferHoldsNobodyUp() throws Exception {
    int length = 200_000;
    try (LoopbackCluster cluster =
            new LoopbackCluster(1, (index, server) -> server.bufferBytes(1_000_000));
        FaultyProxy proxy = new FaultyProxy(cluster.server(0).port())) {
      ServerTensor quick = cluster.client(1).init("t", Layout.flat(length), SUM);
      ServerTensor slow = cluster.client(proxy).open("t");
      proxy.up.holdAfter(600_000);
      CompletableFuture<Receipt> stalled = pushAsync(slow, filled(length, 100));
      proxy.up.awaitHeld();
      IntStream.range(0, 3).forEach(step -> push(quick, filled(length, 1)));
      assertThat(pull(quick)).isEqualTo(filled(length, 3));
      proxy.up.release();
      assertThat(stalled.join().staleness()).isEqualTo(3);
      assertThat(pull(quick)).isEqualTo(filled(length, 103));
    }
  }

  @Test
  void openingWaitsForAnInitThatHasReachedOnlyTheFirstServer() throws Exception {
    int length = 500_000;
    try (LoopbackCluster cluster = new LoopbackCluster(2);
        FaultyProxy proxy = new FaultyProxy(cluster.server(1).port());
        FaultyProxy reader = new FaultyProxy(cluster.server(1).port())) {
      ServerClient slow =
          cluster.client(builder -> builder.servers(cluster.address(0) + "," + proxy.address()));
      ServerClient early =
          cluster.client(builder -> builder.servers(cluster.address(0) + "," + reader.address()));
      proxy.up.holdAfter(100_000);
      CompletableFuture<ServerTensor> made =
          CompletableFuture.supplyAsync(
              () -> slow.init("t", Layout.flat(length), Tensor.wrap(filled(length, 7)), SUM),
              task -> new Thread(task).start());
      proxy.up.awaitHeld();
      // This is past the handshake, so the server's first reply about the tensor is held back.
      reader.down.holdAfter(40);
      CompletableFuture<ServerTensor> opened =
          CompletableFuture.supplyAsync(() -> early.open("t"), task -> new Thread(task).start());
      reader.down.awaitHeld();
      reader.down.release();
      proxy.up.release();
      made.join();
      assertThat(pull(opened.join())).isEqualTo(filled(length, 7));
    }
  }

  @Test
  void clientsThatPushAsFastAsTheyCanAreAllServedAndCountedOnce(@TempDir Path folder) {
    try (LoopbackCluster cluster = LoopbackCluster.durable(2, folder)) {
      ServerClient client = cluster.client(0);
      List<CompletableFuture<Receipt>> calls = new ArrayList<>();
      for (int i = 0; i < 20; i++) {
        ServerTensor tensor = client.init("t", TWO, SUM);
        IntStream.range(0, 60).forEach(step -> calls.add(pushAsync(tensor, 1, step)));
      }
      calls.forEach(CompletableFuture::join);
      cluster.restart(0);
      cluster.restart(1);
      assertThat(pull(client.open("t"))).containsExactly(1200, 20 * 59 * 30);
    }
  }

  /** Performs a client's handshake, and returns the window that the server grants. */
  private static int window(Socket socket, long id) throws IOException {
    byte[] clientHello = ClientHello.encode(id);
    ByteBuffer hello = ByteBuffer.allocate(42 + clientHello.length).order(ByteOrder.LITTLE_ENDIAN);
    hello.put("GRADWIRE".getBytes(StandardCharsets.US_ASCII)).putInt(4);
    hello.putInt(1 | (26 + clientHello.length) << 8).putInt(1 << 20).putInt(1000).put(new byte[9]);
    hello.put("\7default\0".getBytes(StandardCharsets.US_ASCII)).put(clientHello);
    socket.setSoTimeout(20_000);
    socket.getOutputStream().write(hello.array());
    return ByteBuffer.wrap(socket.getInputStream().readNBytes(20))
        .order(ByteOrder.LITTLE_ENDIAN)
        .getInt(16);
  }

  @Test
  void laterClientsGetAWindowOfOnlyOneMebibyte() throws IOException {
    List<Socket> sockets = new ArrayList<>();
    try (LoopbackCluster cluster = new LoopbackCluster(1)) {
      for (int id = 0; id < 20; id++) {
        sockets.add(new Socket(InetAddress.getLoopbackAddress(), cluster.server(0).port()));
        assertThat(window(sockets.get(id), id)).isEqualTo(id < 16 ? 4 << 20 : 1 << 20);
      }
      ServerTensor tensor = cluster.client(0).init("t", Layout.flat(700_000), SUM);
      push(tensor, filled(700_000, 1));
      assertThat(pull(tensor)).isEqualTo(filled(700_000, 1));
    } finally {
      for (Socket socket : sockets) {
        socket.close();
      }
    }
  }

  @Test
  void garbageOnThePortEndsOnlyItsOwnConnection() throws IOException {
    SplittableRandom random = new SplittableRandom(1);
    try (LoopbackCluster cluster = new LoopbackCluster(1)) {
      ServerTensor tensor = cluster.client(0).init("t", TWO, SUM);
      for (String start : List.of("", "GET / HTTP/1.1\r\n", "GRADWIRE", "GRADWIRE\4\0\0\0")) {
        byte[] bytes = new byte[2000];
        random.nextBytes(bytes);
        System.arraycopy(start.getBytes(StandardCharsets.US_ASCII), 0, bytes, 0, start.length());
        try (Socket socket =
            new Socket(InetAddress.getLoopbackAddress(), cluster.server(0).port())) {
          socket.setSoTimeout(20_000);
          socket.getOutputStream().write(bytes);
          socket.shutdownOutput();
          assertThat(socket.getInputStream().readAllBytes()).hasSizeLessThan(100);
        } catch (SocketException e) {
          assertThat(e).hasMessageMatching(".*(reset|not connected).*");
        }
        push(tensor, 1, 1);
      }
      assertThat(pull(tensor)).containsOnly(4);
    }
  }

  @Test
  void aPeerThatFloodsTheServerWithGarbageIsDisconnected() throws Exception {
    SplittableRandom random = new SplittableRandom(2);
    try (LoopbackCluster cluster = new LoopbackCluster(1);
        Transport transport =
            new NettyTransport(
                new TransportSettings("default", LoopbackCluster.TIMEOUT, 1, null),
                ChannelProvider.tcp())) {
      ServerTensor tensor = cluster.client(0).init("t", TWO, SUM);
      for (int kind = 0; kind < 28; kind++) {
        byte[] message = new byte[kind < 14 ? 100 : random.nextInt(1, 100)];
        if (kind >= 14) {
          random.nextBytes(message);
        }
        message[0] = (byte) (kind % 14);
        CompletableFuture<CloseReason> ended = new CompletableFuture<>();
        transport.dial(
            new InetSocketAddress(InetAddress.getLoopbackAddress(), cluster.server(0).port()),
            ExpectedPeer.SERVER,
            kind == 27 ? new byte[3] : ClientHello.encode(kind),
            new Connection.Listener() {
              @Override
              public void opened(Connection connection) {
                for (int i = 0; i < 200; i++) {
                  connection.send(transport.allocate(message.length).writeBytes(message));
                }
                connection.flush();
              }

              @Override
              public void received(InboundMessage message) {
                message.close();
              }

              @Override
              public void closed(CloseReason closeReason, String reason) {
                ended.complete(closeReason);
              }
            });
        push(tensor, 1, 1);
        assertThat(ended.get()).isIn(CloseReason.GOODBYE, CloseReason.BROKEN);
      }
      assertThat(pull(tensor)).containsOnly(28);
    }
  }
}
