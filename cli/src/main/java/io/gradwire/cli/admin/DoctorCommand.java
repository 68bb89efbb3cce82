package io.gradwire.cli.admin;

import io.gradwire.cli.common.FlagChecks;
import io.gradwire.cli.common.JsonLine;
import io.gradwire.compress.internal.kernel.AcceleratorLoader;
import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.compress.internal.kernel.KernelParityCheck;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.Optional;
import java.util.concurrent.Callable;
import picocli.CommandLine.Command;
import picocli.CommandLine.Model.CommandSpec;
import picocli.CommandLine.Option;
import picocli.CommandLine.Spec;

/** The command {@code gradwire doctor}. */
@Command(
    name = "doctor",
    sortOptions = false,
    description =
        "Show the JVM, the vector width and the GPUs, and check each kernel backend against the"
            + " scalar one. If GRADWIRE_COORDINATOR, or MASTER_ADDR and MASTER_PORT, name a job,"
            + " also show whether this machine can reach it, whether it is behind NAT, and its"
            + " bandwidth and round trip.")
public final class DoctorCommand implements Callable<Integer> {
  private static final int MAX_ELEMENTS = 100_000_000;

  @Spec CommandSpec spec;

  @Option(
      names = "--elements",
      paramLabel = "N",
      description = "The length of the test tensors (default: 1100003).")
  int elements = 1_100_003;

  @Option(
      names = "--timeout",
      paramLabel = "TIME",
      description = "How long to wait for an answer from the job (default: 10s).")
  String timeout = "10s";

  @Option(names = "--json", description = "Print one JSON object.")
  boolean json;

  private void show(String subject, String text) {
    if (!json) {
      spec.commandLine().getOut().printf(Locale.ROOT, "%-12s%s%n", subject, text);
    }
  }

  @Override
  public Integer call() throws InterruptedException {
    FlagChecks.requireInRange("--elements", elements, 1, MAX_ELEMENTS);
    KernelChoice choice = KernelChoice.from(System.getenv());
    Duration limit =
        FlagChecks.parseDuration("--timeout", timeout, Duration.ofMillis(1), Duration.ofHours(1));
    Optional<JobConnectionCheck> job = JobConnectionCheck.of(System.getenv(), limit, this::show);
    JsonLine report = new JsonLine();
    describeHost(report);
    describeGpus(report);
    if (job.isEmpty()) {
      show(
          "Job",
          "none named; to test the network, set GRADWIRE_COORDINATOR, or MASTER_ADDR and"
              + " MASTER_PORT");
    }
    report.put("job", job.isEmpty() ? null : job.get().run());
    List<JsonLine> checks = new ArrayList<>();
    List<String> failed = new ArrayList<>();
    for (AvailableKernelBackend backend : AvailableKernelBackend.listAll(choice.threads())) {
      KernelParityCheck parity = check(backend);
      show(
          backend.name(),
          parity
              .fault()
              .map(fault -> "FAILED: " + fault)
              .orElse(parity.kernels() + " kernels give the scalar results"));
      checks.add(
          new JsonLine()
              .put("form", backend.name())
              .put("kernels", parity.kernels())
              .put("fault", parity.fault().orElse(null)));
      parity.fault().ifPresent(fault -> failed.add(backend.name()));
    }
    if (json) {
      spec.commandLine().getOut().println(report.put("checks", checks));
    }
    if (!failed.isEmpty()) {
      throw new IllegalStateException(
          String.format(
              Locale.ROOT,
              "do not train with %s; update the driver or the JVM, or choose another backend with"
                  + " GRADWIRE_KERNELS",
              String.join(" or ", failed)));
    }
    // Throws if the environment asks for a backend that is not available here.
    show("In use", choice.resolvedName() + " for tensors on the host");
    return 0;
  }

  private KernelParityCheck check(AvailableKernelBackend backend) {
    try {
      return backend.withKernels(kernels -> KernelParityCheck.check(kernels, elements));
    } catch (IllegalStateException e) {
      return new KernelParityCheck(0, Optional.of(String.valueOf(e.getMessage())));
    }
  }

  private void describeHost(JsonLine report) {
    String jvm =
        String.format(
            Locale.ROOT,
            "%s %s on %s %s, %d processors, %d MiB of heap",
            System.getProperty("java.vm.name"),
            System.getProperty("java.version"),
            System.getProperty("os.name"),
            System.getProperty("os.arch"),
            Runtime.getRuntime().availableProcessors(),
            Runtime.getRuntime().maxMemory() >> 20);
    show("JVM", jvm);
    Optional<String> whyNot = AvailableKernelBackend.whyNoVectors();
    Integer bits =
        whyNot.isPresent()
            ? null
            : Integer.valueOf(new KernelChoice("vector", 1).resolvedName().replaceAll("\\D", ""));
    show("Vectors", whyNot.map(why -> "none: " + why).orElse(bits + " bits"));
    report.put("jvm", jvm).put("vector_bits", bits).put("why_no_vectors", whyNot.orElse(null));
  }

  private void describeGpus(JsonLine report) {
    Optional<String> whyNot = AcceleratorLoader.unavailableReason();
    String driver = whyNot.isPresent() ? null : AcceleratorLoader.require().describeDriver();
    show("CUDA", driver == null ? "none: " + whyNot.orElseThrow() : driver);
    List<String> devices = new ArrayList<>();
    for (int device = 0;
        driver != null && device < AcceleratorLoader.require().deviceCount();
        device++) {
      devices.add(AcceleratorLoader.require().describe(device));
      show("GPU " + device, devices.get(device));
    }
    report.put("driver", driver).put("devices", devices).put("why_no_gpu", whyNot.orElse(null));
  }
}
