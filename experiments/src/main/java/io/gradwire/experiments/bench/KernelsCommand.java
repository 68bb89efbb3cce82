package io.gradwire.experiments.bench;

import io.gradwire.cli.admin.AvailableBackend;
import io.gradwire.cli.common.FlagChecks;
import io.gradwire.cli.common.JsonLine;
import io.gradwire.compress.internal.kernel.KernelChoice;
import java.io.PrintWriter;
import java.util.List;
import java.util.Locale;
import java.util.regex.Pattern;
import picocli.CommandLine.Command;
import picocli.CommandLine.Model.CommandSpec;
import picocli.CommandLine.Option;
import picocli.CommandLine.Spec;

@Command(
    name = "kernels",
    sortOptions = false,
    description =
        "Time every kernel on every available backend, and compare it with a plain memory copy.")
final class KernelsCommand implements Runnable {
  private static final int MAX_ELEMENTS = 1_000_000_000;
  private static final int MAX_PASSES = 100_000;

  @Spec CommandSpec spec;

  @Option(
      names = "--elements",
      paramLabel = "N",
      description = "The floats in a tensor (default: 10000000).")
  int elements = 10_000_000;

  @Option(
      names = "--form",
      paramLabel = "FORM",
      description = "Time only this backend: scalar, vector, cuda, or one GPU such as cuda:0.")
  String backendFilter = "";

  @Option(
      names = {"-n", "--iters"},
      paramLabel = "N",
      description = "Timed passes (default: 5).")
  int passes = 5;

  @Option(
      names = {"-w", "--warmup_iters"},
      paramLabel = "N",
      description = "Untimed warm-up passes (default: 3).")
  int warmUps = 3;

  @Option(names = "--json", description = "Print one JSON object for each kernel and backend.")
  boolean json;

  @Override
  public void run() {
    KernelTiming.Plan plan =
        new KernelTiming.Plan(
            FlagChecks.requireInRange("--elements", elements, 1, MAX_ELEMENTS),
            FlagChecks.requireInRange("-w", warmUps, 0, MAX_PASSES),
            FlagChecks.requireInRange("-n", passes, 1, MAX_PASSES));
    PrintWriter out = spec.commandLine().getOut();
    KernelChoice choice = KernelChoice.from(System.getenv());
    // Throws if the environment asks for a backend that is not available here.
    choice.resolvedName();
    int threads = choice.threads();
    List<AvailableBackend> backends = selectBackends(AvailableBackend.listAll(threads));
    if (!json) {
      out.printf(
          Locale.ROOT,
          "# %,d floats, %d threads on the CPU, medians of %d%n",
          elements,
          threads,
          passes);
      out.printf(
          Locale.ROOT,
          "%-11s %-19s %10s %10s %8s%n",
          "# form",
          "kernel",
          "ms",
          "copy ms",
          "copies");
    }
    for (AvailableBackend backend : backends) {
      KernelTiming.measure(
          backend,
          plan,
          timing -> out.println(json ? asJson(backend, threads, timing) : asRow(backend, timing)));
    }
  }

  private List<AvailableBackend> selectBackends(List<AvailableBackend> available) {
    List<AvailableBackend> backends =
        available.stream()
            .filter(
                backend ->
                    backendFilter.isEmpty()
                        || backend.name().matches(Pattern.quote(backendFilter) + "([-:]\\d+)?"))
            .toList();
    if (backends.isEmpty()) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "--form is \"%s\", but the available backends are %s; run gradwire doctor to see why"
                  + " others are missing",
              backendFilter,
              String.join(", ", available.stream().map(AvailableBackend::name).toList())));
    }
    return backends;
  }

  private static String asRow(AvailableBackend backend, KernelTiming timing) {
    return String.format(
        Locale.ROOT,
        "%-11s %-19s %10.3f %10.3f %8.2f",
        backend.name(),
        timing.kernel(),
        timing.ms(),
        timing.copyMs(),
        timing.ms() / timing.copyMs());
  }

  private JsonLine asJson(AvailableBackend backend, int threads, KernelTiming timing) {
    return new JsonLine()
        .put("form", backend.name())
        .put("kernel", timing.kernel())
        .put("elements", elements)
        .put("threads", threads)
        .put("time_ms", timing.ms())
        .put("copy_ms", timing.copyMs())
        .put("copies", timing.ms() / timing.copyMs());
  }
}
