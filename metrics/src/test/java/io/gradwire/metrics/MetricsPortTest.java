package io.gradwire.metrics;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.gradwire.Communicator;
import io.gradwire.GroupLostException;
import io.gradwire.ReduceOp;
import io.gradwire.compress.Tensor;
import io.gradwire.internal.group.GroupCommunicator;
import java.io.IOException;
import java.net.ConnectException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.ServerSocket;
import java.net.Socket;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

class MetricsPortTest {
  private static final InetAddress LOOPBACK = InetAddress.getLoopbackAddress();

  private int port;

  @BeforeEach
  void findAPort() throws IOException {
    try (ServerSocket probe = new ServerSocket(0, 1, LOOPBACK)) {
      port = probe.getLocalPort();
    }
  }

  private Communicator worker() {
    return Communicator.builder().size(1).metricsPort(port).build();
  }

  private String sendRequest(String request) throws IOException {
    try (Socket socket = new Socket(LOOPBACK, port)) {
      socket.getOutputStream().write((request + " HTTP/1.0\r\n\r\n").getBytes(UTF_8));
      return new String(socket.getInputStream().readAllBytes(), UTF_8);
    }
  }

  @Test
  void metricsAndHealthAreServedUntilTheWorkerCloses() throws IOException {
    try (Communicator world = worker()) {
      world.allReduce(Tensor.wrap(new float[10]), ReduceOp.SUM);

      assertThat(sendRequest("GET /metrics"))
          .containsIgnoringCase("content-type: text/plain; version=0.0.4")
          .contains(
              "gradwire_uncompressed_bytes_total{call=\"allReduce\",group=\"world\",rank=\"0\"} 40",
              "gradwire_members{rank=\"0\"} 1");
      assertThat(sendRequest("GET /health")).startsWith("HTTP/1.1 200").endsWith("ok\n");
      assertThat(sendRequest("GET /")).startsWith("HTTP/1.1 404");
      assertThat(sendRequest("POST /metrics")).startsWith("HTTP/1.1 405");
      assertThatThrownBy(this::worker).hasMessageContainingAll("" + port, "choose another");

      GroupCommunicator.of(world).abandon(new GroupLostException("rank 7 is gone"));
      assertThat(sendRequest("GET /health"))
          .startsWith("HTTP/1.1 503")
          .endsWith("rank 7 is gone\n");
    }
    assertThatThrownBy(() -> sendRequest("GET /health")).isInstanceOf(ConnectException.class);
  }

  @Test
  void aClientThatStallsHoldsUpNeitherOthersNorClosing() throws IOException {
    try (Socket stalled = new Socket()) {
      try (Communicator world = worker()) {
        stalled.connect(new InetSocketAddress(LOOPBACK, port));
        stalled.getOutputStream().write("GET /metr".getBytes(UTF_8));

        assertThat(sendRequest("GET /health")).startsWith("HTTP/1.1 200");
      }
      assertThat(stalled.getInputStream().read()).isEqualTo(-1);
    }
  }
}
