package io.gradwire.server;

import java.io.BufferedReader;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Path;
import java.util.concurrent.TimeUnit;

/** A server in a process of its own. */
final class ServerProcess implements AutoCloseable {
  private final Process process;
  private final BufferedReader output;

  /** Its files cannot grow beyond so many blocks of 512 bytes, as on a disk that is full. */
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

  /** First its port, and then why it stopped; or only why it did not start. */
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
      server.stopped().orTimeout(Cluster.PATIENCE.toSeconds(), TimeUnit.SECONDS).join();
    } catch (RuntimeException e) {
      System.out.println(e.getMessage());
    }
  }
}
