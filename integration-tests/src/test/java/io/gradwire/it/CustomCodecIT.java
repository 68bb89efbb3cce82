package io.gradwire.it;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.junit.platform.engine.discovery.DiscoverySelectors.selectClass;

import com.google.gson.JsonObject;
import io.gradwire.compress.Compression;
import java.net.URL;
import java.net.URLClassLoader;
import java.nio.file.Path;
import java.util.Map;
import java.util.stream.Stream;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.platform.launcher.core.LauncherDiscoveryRequestBuilder;
import org.junit.platform.launcher.core.LauncherFactory;
import org.junit.platform.launcher.listeners.SummaryGeneratingListener;

/** The example codec, built as a user would build it, into a jar that is on no class path. */
@Tag("slow")
class CustomCodecIT {
  private static final Path EXAMPLE =
      Path.of(System.getProperty("project.root"), "examples", "random-k");

  private static void tool(String name, Object... arguments) {
    String[] words = Stream.of(arguments).map(Object::toString).toArray(String[]::new);
    assertThat(
            java.util.spi.ToolProvider.findFirst(name)
                .orElseThrow()
                .run(System.out, System.err, words))
        .isZero();
  }

  @Test
  void anOutsideJarPassesTheContractAndWorksByName(@TempDir Path folder) throws Exception {
    Path classes = folder.resolve("classes");
    Path jar = folder.resolve("random-k.jar");
    tool(
        "javac",
        "-proc:none",
        "-cp",
        System.getProperty("java.class.path"),
        "-d",
        classes,
        EXAMPLE.resolve("RandomK.java"),
        EXAMPLE.resolve("RandomKTest.java"));
    tool("jar", "cf", jar, "-C", classes, ".", "-C", EXAMPLE, "META-INF");
    assertThatThrownBy(() -> Compression.parse("randomk"))
        .hasMessageContaining("GRADWIRE_CLASSPATH");

    try (TestProcess run =
        TestProcess.gradwire(
            Map.of(
                "GRADWIRE_CLASSPATH",
                jar.toString(),
                "JAVA_OPTS",
                "-XX:TieredStopAtLevel=1",
                "GRADWIRE_KERNELS",
                "scalar"),
            "bench allreduce --workers 2 --cold -b 400K -e 400K -n 2 -w 1 --json --compression"
                + " randomk:density=0.01")) {
      passesTheContract(jar);
      JsonObject row = run.json().get(0);
      assertThat(row.get("wrong").getAsLong()).isZero();
      assertThat(row.get("wire_bytes").getAsDouble()).isBetween(4096.0, 5000.0);
      assertThat(run.errors()).doesNotContain("is not a setting");
    }
    try (TestProcess run =
        TestProcess.gradwire(
            Map.of("GRADWIRE_CLASSPATH", jar.toString(), "GRADWIRE_KERNELS", "scalar"),
            "train --workers 2 --steps 20 --dense-steps 0 --json --compression"
                + " local;*=randomk:density=0.05")) {
      JsonObject result = run.json().get(0);
      assertThat(result.get("frame_ratio").getAsDouble()).isBetween(19.9, 20.0);
      assertThat(result.get("ratio").getAsDouble()).isBetween(15.0, 25.0);
      // Guessing among 45 classes has a loss of 3.8.
      assertThat(result.get("test_loss").getAsDouble()).isLessThan(3.5);
    }
  }

  private static void passesTheContract(Path jar) throws Exception {
    ClassLoader original = Thread.currentThread().getContextClassLoader();
    SummaryGeneratingListener listener = new SummaryGeneratingListener();
    try (URLClassLoader loader = new URLClassLoader(new URL[] {jar.toUri().toURL()}, original)) {
      Thread.currentThread().setContextClassLoader(loader);
      LauncherFactory.create()
          .execute(
              LauncherDiscoveryRequestBuilder.request()
                  .selectors(selectClass(loader.loadClass("com.example.RandomKTest")))
                  .build(),
              listener);
    } finally {
      Thread.currentThread().setContextClassLoader(original);
    }
    assertThat(listener.getSummary().getFailures())
        .extracting(failure -> failure.getException().toString())
        .isEmpty();
    assertThat(listener.getSummary().getTestsSucceededCount()).isGreaterThan(20);
  }
}
