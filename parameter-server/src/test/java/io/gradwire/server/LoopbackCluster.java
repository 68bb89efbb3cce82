package io.gradwire.server;

import static org.assertj.core.api.Assertions.assertThat;

import io.gradwire.compress.Layout;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.function.BiConsumer;
import java.util.function.UnaryOperator;
import java.util.stream.Collectors;
import java.util.stream.IntStream;

/** Real servers on loopback and their clients, for tests. Closing the cluster closes them all. */
final class LoopbackCluster implements AutoCloseable {
  /** Far longer than any step takes, so that only a hang reaches it. */
  static final Duration TIMEOUT = Duration.ofSeconds(60);

  /** Configures the server with a given index, each time that it starts. */
  private final BiConsumer<Integer, ParameterServer.Builder> setup;

  private final List<ParameterServer> servers = new ArrayList<>();
  private final List<ServerClient> clients = new CopyOnWriteArrayList<>();

  LoopbackCluster(int count) {
    this(count, (index, builder) -> {});
  }

  LoopbackCluster(int count, BiConsumer<Integer, ParameterServer.Builder> setup) {
    this.setup = setup;
    for (int i = 0; i < count; i++) {
      servers.add(start(i, 0));
    }
  }

  /** Starts servers that keep their state in the subfolders 0, 1 and so on. */
  static LoopbackCluster durable(int count, Path folder) {
    return new LoopbackCluster(
        count, (index, builder) -> builder.state(folder.resolve("" + index)));
  }

  /** Returns the only file with this suffix in a server's folder. */
  static Path file(Path folder, String suffix) {
    String[] names = folder.toFile().list((in, name) -> name.endsWith(suffix));
    assertThat(names).hasSize(1);
    return folder.resolve(names[0]);
  }

  private ParameterServer start(int index, int port) {
    ParameterServer.Builder builder = ParameterServer.builder().bind("127.0.0.1:" + port);
    setup.accept(index, builder);
    return builder.start();
  }

  ParameterServer server(int index) {
    return servers.get(index);
  }

  /** Stops a server if it runs, and starts another on its port. */
  void restart(int index) {
    server(index).close();
    servers.set(index, start(index, server(index).port()));
  }

  String address(int index) {
    return "127.0.0.1:" + server(index).port();
  }

  ServerClient client(int rank) {
    return client(builder -> builder.rank(rank));
  }

  /** Creates a client of rank 0 that reaches its only server through a proxy. */
  ServerClient client(FaultyProxy proxy) {
    return client(builder -> builder.servers(proxy.address()));
  }

  ServerClient client(UnaryOperator<ServerClient.Builder> settings) {
    String all =
        IntStream.range(0, servers.size()).mapToObj(this::address).collect(Collectors.joining(","));
    ServerClient client =
        settings.apply(ServerClient.builder().servers(all).callTimeout(TIMEOUT)).build();
    clients.add(client);
    return client;
  }

  /**
   * Opens the tensor "model" on new clients that start together, and returns their handles by rank.
   */
  List<ServerTensor> workers(int count, Layout layout, TensorOptions options) {
    return IntStream.range(0, count)
        .mapToObj(rank -> client(rank).init("model", layout, options.workers(count)))
        .toList();
  }

  @Override
  public void close() {
    clients.forEach(ServerClient::close);
    servers.forEach(ParameterServer::close);
  }
}
