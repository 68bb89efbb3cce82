package io.gradwire.it;

import static org.assertj.core.api.Assertions.assertThat;
import static org.junit.jupiter.api.Assumptions.assumeTrue;

import com.google.gson.JsonElement;
import com.google.gson.JsonObject;
import io.gradwire.cli.process.LocalPorts;
import java.io.File;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.regex.Pattern;
import java.util.zip.ZipFile;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** Tests processes with no CUDA driver, with a broken one, and with the emulated one. */
@Tag("slow")
class GpuIT {
  private static final int CANNOT_BUILD = 77;
  private static final String QUICK = "-XX:TieredStopAtLevel=1";
  private static final String DOCTOR = "doctor --json --elements 3000";
  private static final String JOB =
      "bench allreduce --cold -b 4K -e 4K -n 1 -w 0 --compression int8";

  /** The variables that select the emulated driver and set its mode. */
  static Map<String, String> emulatedDriver(String mode, String... more) throws Exception {
    Path build = Path.of(System.getProperty("project.root"), "cuda-kernels/src/test/cpp/build");
    try (TestProcess run = new TestProcess(Map.of(), List.of("bash", build.toString()))) {
      if (run.awaitStatus() == CANNOT_BUILD) {
        System.err.println("SKIPPED: " + run.outputSoFar());
        assumeTrue(false, run.outputSoFar().toString());
      }
      Map<String, String> variables =
          new HashMap<>(
              Map.of("LD_LIBRARY_PATH", run.output().get(0), "STAND_IN", mode, "JAVA_OPTS", QUICK));
      for (int i = 0; i < more.length; i += 2) {
        variables.put(more[i], more[i + 1]);
      }
      return variables;
    }
  }

  private static List<String> backends(List<JsonObject> rows) {
    return rows.stream()
        .map(row -> row.get("form").getAsString().replaceAll("-\\d+", ""))
        .distinct()
        .toList();
  }

  private static List<JsonObject> checks(JsonObject report) {
    return report.getAsJsonArray("checks").asList().stream()
        .map(JsonElement::getAsJsonObject)
        .toList();
  }

  /** JCuda picks its native libraries by {@code os.arch}, and has none for Arm. */
  @Test
  void whereJcudaHasNoNativesAutoSaysWhyOnceAndCudaFails() throws Exception {
    String options = QUICK + " -Dos.arch=aarch64";
    try (TestProcess doctor = TestProcess.gradwire(Map.of("JAVA_OPTS", options), DOCTOR);
        TestProcess auto =
            TestProcess.gradwire(Map.of("JAVA_OPTS", options, "CUDA_VISIBLE_DEVICES", "0"), JOB);
        TestProcess cuda =
            TestProcess.gradwire(Map.of("JAVA_OPTS", options, "GRADWIRE_KERNELS", "cuda"), JOB)) {
      JsonObject report = doctor.json().get(0);
      assertThat(report.get("why_no_gpu").getAsString())
          .contains("No resource found", "JCudaDriver");
      assertThat(report.get("vector_bits").getAsInt()).isGreaterThanOrEqualTo(128);
      assertThat(backends(checks(report))).containsExactly("scalar", "vector");
      auto.output();
      assertThat(auto.errors()).containsOnlyOnce("Compressing on the CPU, because the CUDA driver");
      assertThat(cuda.awaitStatus()).isEqualTo(1);
      assertThat(cuda.errors()).contains("GRADWIRE_KERNELS is cuda, but", "JCudaDriver");
    }
  }

  @Test
  void aMachineWithoutAGpuLogsNothingAboutGpus() throws Exception {
    assumeTrue(Files.notExists(Path.of("/dev/nvidiactl")), "this machine has a GPU");
    try (TestProcess job = TestProcess.gradwire(Map.of("CUDA_VISIBLE_DEVICES", ""), JOB)) {
      assertThat(job.output()).isNotEmpty();
      assertThat(job.errors()).doesNotContainIgnoringCase("cuda");
    }
  }

  @Test
  void theDoctorGivesTheLoadersReasonOrTheDrivers(@TempDir Path folder) throws Exception {
    Files.writeString(folder.resolve("libcuda.so.1"), "cut");
    Map<String, Map<String, String>> cases =
        Map.of(
            "libcuda.so.1: file too short",
                emulatedDriver("", "LD_LIBRARY_PATH", folder.toString()),
            "CUDA_ERROR_NO_DEVICE", emulatedDriver("no-device"),
            "supports CUDA 11.8", emulatedDriver("old"));
    for (Map.Entry<String, Map<String, String>> each : cases.entrySet()) {
      try (TestProcess doctor = TestProcess.gradwire(each.getValue(), DOCTOR)) {
        assertThat(doctor.json().get(0).get("why_no_gpu").getAsString()).contains(each.getKey());
      }
    }
  }

  /** Under {@code -Xcheck:jni}, a copy to or from the Java heap would do nothing. */
  @Test
  void theDoctorChecksAndTheBenchmarkTimesEveryBackend() throws Exception {
    try (TestProcess doctor =
            TestProcess.gradwire(
                emulatedDriver(
                    "", "JAVA_OPTS", QUICK + " -Xcheck:jni -XX:+DisplayVMOutputToStderr"),
                DOCTOR);
        TestProcess bench =
            TestProcess.gradwire(
                emulatedDriver(""), "bench kernels --json --elements 2000 -n 1 -w 0")) {
      JsonObject report = doctor.json().get(0);
      assertThat(report.getAsJsonArray("devices")).hasSize(2);
      assertThat(backends(checks(report))).containsExactly("scalar", "vector", "cuda:0", "cuda:1");
      assertThat(checks(report)).allMatch(check -> check.get("fault").isJsonNull());
      assertThat(backends(bench.json())).isEqualTo(backends(checks(report)));
      assertThat(bench.json())
          .allMatch(row -> row.get("copies").getAsDouble() > 0)
          .filteredOn(row -> row.get("kernel").getAsString().equals("dgc step"))
          .hasSize(4);
    }
  }

  @Test
  void aGpuThatComputesOtherBitsIsRefused() throws Exception {
    try (TestProcess doctor =
            TestProcess.gradwire(emulatedDriver("flushing"), "doctor --elements 3000");
        TestProcess job =
            TestProcess.gradwire(
                emulatedDriver("flushing", "GRADWIRE_KERNELS", "cuda"), JOB + " --workers 2")) {
      assertThat(doctor.awaitStatus()).isEqualTo(1);
      assertThat(doctor.outputSoFar())
          .anyMatch(line -> line.matches("cuda:0 +FAILED: .* differs at word \\d+"));
      assertThat(job.awaitStatus()).isEqualTo(1);
      assertThat(job.errors()).contains("GPU 0 computes other results than the scalar kernels");
    }
  }

  @Test
  void aDl4jWorkerOnAGpuAndOneOnTheCpuEndWithTheSameWeights() throws Exception {
    String[] job = {
      "WORLD_SIZE",
      "2",
      "MASTER_ADDR",
      "127.0.0.1",
      "MASTER_PORT",
      "" + LocalPorts.findFree(),
      "OMP_NUM_THREADS",
      "1"
    };
    Map<String, String> first = emulatedDriver("host-memory", job);
    Map<String, String> second = emulatedDriver("no-device", job);
    first.put("RANK", "0");
    second.put("RANK", "1");
    try (TestProcess gpu =
            new TestProcess(first, TestProcess.javaCommand(GpuTrainingProgram.class, "cuda"));
        TestProcess cpu =
            new TestProcess(second, TestProcess.javaCommand(GpuTrainingProgram.class, "cpu"))) {
      assertThat(gpu.output())
          .startsWith("Tensor[3 FLOAT32 on GPU 0]")
          .endsWith("[ensureLocation, tagLocation]");
      assertThat(cpu.output()).startsWith("Tensor[3 FLOAT32]");
      assertThat(gpu.output().subList(1, 4))
          .doesNotHaveDuplicates()
          .isEqualTo(cpu.output().subList(1, 4));
    }
  }

  @Test
  void noJarContainsTheEmulatedDriver() throws Exception {
    try (TestProcess run = TestProcess.gradwire("classpath")) {
      List<String> entries = new ArrayList<>();
      for (String jar : run.output().get(0).split(File.pathSeparator)) {
        if (Path.of(jar).getFileName().toString().startsWith("gradwire-")) {
          try (ZipFile zip = new ZipFile(jar)) {
            zip.stream().forEach(entry -> entries.add(entry.getName()));
          }
        }
      }
      assertThat(entries)
          .contains("io/gradwire/cuda/internal/select.ptx")
          .noneMatch(Pattern.compile("StandIn|stand-in|libcu|\\.(so|cpp)\\b").asPredicate());
    }
  }
}
