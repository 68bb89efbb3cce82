package io.gradwire.testkit.internal;

import static org.assertj.core.api.Assertions.assertThat;

import java.io.IOException;
import java.lang.reflect.Method;
import java.net.URL;
import java.net.URLClassLoader;
import java.nio.file.Files;
import java.nio.file.Path;
import javax.tools.ToolProvider;

/** A simulation on a copy of the source in which one rule has been broken. */
public final class Planting {
  private final Class<?> simulation;
  private final Class<?> subject;
  private final Path folder;

  /** The module of {@code subject} is loaded afresh, with what is compiled into the folder. */
  public Planting(Class<?> simulation, Class<?> subject, Path folder) {
    this.simulation = simulation;
    this.subject = subject;
    this.folder = folder;
  }

  /** Compiles a source file with another text in place of one that it has once. */
  public Planting plant(Path file, String right, String wrong) throws IOException {
    String source = Files.readString(file);
    assertThat(source).containsOnlyOnce(right);
    Path planted =
        Files.writeString(folder.resolve(file.getFileName()), source.replace(right, wrong));
    assertThat(
            ToolProvider.getSystemJavaCompiler()
                .run(
                    null,
                    null,
                    null,
                    "-proc:none",
                    "-cp",
                    System.getProperty("java.class.path"),
                    "-d",
                    folder.toString(),
                    planted.toString()))
        .isZero();
    return this;
  }

  /** The first seed of a range that breaks a promise, or the range's end. */
  public long firstViolation(long from, long to) throws IOException, ReflectiveOperationException {
    try (URLClassLoader loader = loader()) {
      Method run = loader.loadClass(simulation.getName()).getMethod("run", long.class);
      Method violation = run.getReturnType().getMethod("violation");
      long seed = from;
      while (seed < to && violation.invoke(run.invoke(null, seed)) == null) {
        seed++;
      }
      return seed;
    }
  }

  private URLClassLoader loader() throws IOException {
    URL[] places = {folder.toUri().toURL(), location(subject), location(simulation)};
    return new URLClassLoader(places, Planting.class.getClassLoader()) {
      @Override
      protected Class<?> loadClass(String name, boolean resolve) throws ClassNotFoundException {
        if (findResource(name.replace('.', '/') + ".class") == null) {
          return super.loadClass(name, resolve);
        }
        Class<?> loaded = findLoadedClass(name);
        return loaded != null ? loaded : findClass(name);
      }
    };
  }

  private static URL location(Class<?> type) {
    return type.getProtectionDomain().getCodeSource().getLocation();
  }
}
