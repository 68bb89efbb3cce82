package io.gradwire.testkit.internal;

import static org.assertj.core.api.Assertions.assertThat;

import java.io.IOException;
import java.lang.reflect.Method;
import java.net.URL;
import java.net.URLClassLoader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import javax.tools.ToolProvider;

/** A simulation on a copy of the source in which one rule has been broken. */
public final class Planting {
  private final Class<?> simulation;
  private final Path folder;
  private final List<Class<?>> subjects;

  /**
   * The modules of {@code subjects} are loaded afresh, with what is compiled into the folder. They
   * must include every module between the broken one and the simulation.
   */
  public Planting(Class<?> simulation, Path folder, Class<?>... subjects) {
    this.simulation = simulation;
    this.folder = folder;
    this.subjects = List.of(subjects);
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
    List<URL> places = new ArrayList<>(List.of(folder.toUri().toURL(), location(simulation)));
    subjects.forEach(subject -> places.add(location(subject)));
    return new URLClassLoader(places.toArray(URL[]::new), Planting.class.getClassLoader()) {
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
