package io.gradwire.metrics.internal;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import io.gradwire.internal.settings.HostPort;
import io.gradwire.internal.telemetry.MetricsExporter;
import io.micrometer.core.instrument.MeterRegistry;
import io.micrometer.prometheusmetrics.PrometheusConfig;
import io.micrometer.prometheusmetrics.PrometheusMeterRegistry;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.HttpURLConnection;
import java.net.UnknownHostException;
import java.util.Locale;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Future;
import java.util.concurrent.ScheduledThreadPoolExecutor;
import java.util.concurrent.SynchronousQueue;
import java.util.concurrent.ThreadPoolExecutor;
import java.util.concurrent.TimeUnit;
import java.util.function.Supplier;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * An HTTP server that serves its own registry at {@code /metrics} in Prometheus format, and a
 * health check at {@code /health}.
 */
public final class MetricsServer implements AutoCloseable {
  private static final Logger LOG = LoggerFactory.getLogger(MetricsServer.class);
  private static final String CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8";

  /** Concurrent requests beyond this limit are disconnected. */
  private static final int MAX_REQUESTS = 16;

  private static final long REQUEST_TIMEOUT_SECONDS = 5;
  private static final long IDLE_SECONDS = 10;

  private final PrometheusMeterRegistry registry =
      new PrometheusMeterRegistry(PrometheusConfig.DEFAULT);
  private final ThreadPoolExecutor handlers =
      new ThreadPoolExecutor(
          0,
          MAX_REQUESTS,
          IDLE_SECONDS,
          TimeUnit.SECONDS,
          new SynchronousQueue<>(),
          MetricsServer::newDaemonThread);
  private final ScheduledThreadPoolExecutor deadlines =
      new ScheduledThreadPoolExecutor(1, MetricsServer::newDaemonThread);
  private final Supplier<MetricsExporter.Health> health;
  private final HttpServer server;

  public MetricsServer(HostPort endpoint, Supplier<MetricsExporter.Health> health) {
    this.health = health;
    try {
      server = HttpServer.create(endpoint.resolve(), 0);
    } catch (UnknownHostException e) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "the host for metrics, \"%s\", does not resolve; give an address of this machine",
              endpoint.host()),
          e);
    } catch (IOException e) {
      throw new UncheckedIOException(
          String.format(
              Locale.ROOT,
              "cannot serve metrics on %s (%s); stop what holds the port, or choose another, such"
                  + " as 0 for a second communicator in one process",
              endpoint,
              e.getMessage()),
          e);
    }
    server.setExecutor(this::handleWithTimeout);
    server.createContext("/", this::handle);
    // The server's thread is a daemon only if the thread that starts it is one.
    CompletableFuture.runAsync(server::start, deadlines).join();
    LOG.info("Metrics are at http://{}/metrics", new HostPort(endpoint.host(), port()));
  }

  private static Thread newDaemonThread(Runnable work) {
    Thread thread = new Thread(work, "gradwire-metrics");
    thread.setDaemon(true);
    return thread;
  }

  /**
   * The server reads the request on the handler's thread, so interrupting that thread closes a
   * stalled client's socket.
   */
  @SuppressWarnings({
    "FutureReturnValueIgnored",
    "Interruption"
  }) // Nothing waits for either future.
  private void handleWithTimeout(Runnable request) {
    Future<?> handling = handlers.submit(request);
    deadlines.schedule(() -> handling.cancel(true), REQUEST_TIMEOUT_SECONDS, TimeUnit.SECONDS);
  }

  private void handle(HttpExchange exchange) throws IOException {
    try (exchange) {
      if (!exchange.getRequestMethod().matches("GET|HEAD")) {
        exchange.getResponseHeaders().set("Allow", "GET, HEAD");
        send(exchange, HttpURLConnection.HTTP_BAD_METHOD, "use GET\n");
        return;
      }
      switch (exchange.getRequestURI().getPath()) {
        case "/metrics" -> send(exchange, HttpURLConnection.HTTP_OK, registry.scrape());
        case "/health", "/healthz" -> {
          MetricsExporter.Health currentHealth = health.get();
          send(
              exchange,
              currentHealth.healthy()
                  ? HttpURLConnection.HTTP_OK
                  : HttpURLConnection.HTTP_UNAVAILABLE,
              currentHealth.text() + "\n");
        }
        default -> send(exchange, HttpURLConnection.HTTP_NOT_FOUND, "try /metrics or /health\n");
      }
    }
  }

  private static void send(HttpExchange exchange, int status, String text) throws IOException {
    byte[] body = exchange.getRequestMethod().equals("HEAD") ? new byte[0] : text.getBytes(UTF_8);
    exchange.getResponseHeaders().set("Content-Type", CONTENT_TYPE);
    exchange.sendResponseHeaders(status, body.length == 0 ? -1 : body.length);
    exchange.getResponseBody().write(body);
  }

  public MeterRegistry registry() {
    return registry;
  }

  public int port() {
    return server.getAddress().getPort();
  }

  @Override
  public void close() {
    server.stop(0);
    handlers.shutdownNow();
    deadlines.shutdownNow();
    registry.close();
  }
}
