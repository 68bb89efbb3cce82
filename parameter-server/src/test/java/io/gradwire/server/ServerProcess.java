package io.gradwire.server;

import java.io.BufferedReader;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Path;
import java.util.concurrent.TimeUnit;

/** Runs a server in a separate process, for tests. */
final class ServerProcess implements AutoCloseable {
  private final Process process;
  private final BufferedReader output;

  /** Limits each of the server's files to this many blocks of 512 bytes, to imitate a full disk. */
  ServerProcess(Path state, String blocks) throws IOException {
    process =
        new ProcessBuilder(
                "sh",
                "-c",
                "ulimit -f \"$0\" && exec \"$@\"",
                blocks,
                Path.of(System.getProperty("java.home"), "bin", "java").toString(),
                "-XX:TieredStopAtLevel=1",
                "-XX:+UseSerialGC",
                "-cp",
                System.getProperty("java.class.path"),
                ServerProcess.class.getName(),
                state.toString())
            .redirectError(ProcessBuilder.Redirect.DISCARD)
            .start();
    output = process.inputReader(StandardCharsets.UTF_8);
  }

  /** The server prints its port and later why it stopped, or only why it did not start. */
  String nextLine() throws IOException {
    return output.readLine();
  }

  @Override
  public void close() {
    process.destroyForcibly().onExit().join();
  }

  public static void main(String[] arguments) {
    try (ParameterServer server =
        ParameterServer.builder().bind("127.0.0.1").state(Path.of(arguments[0])).start()) {
      System.out.println(server.port());
      server.stopped().orTimeout(LoopbackCluster.TIMEOUT.toSeconds(), TimeUnit.SECONDS).join();
    } catch (RuntimeException e) {
      System.out.println(e.getMessage());
    }
  }
}
