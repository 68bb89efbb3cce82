package io.gradwire.cuda.internal;

import static io.gradwire.cuda.internal.CudaDriver.check;
import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.Objects.requireNonNull;

import java.io.IOException;
import java.io.InputStream;
import java.io.UncheckedIOException;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import jcuda.driver.CUfunction;
import jcuda.driver.CUmodule;
import jcuda.driver.JCudaDriver;

/**
 * The PTX modules from the jar, loaded on one device. The driver compiles them, and caches the
 * result on disk.
 */
final class PtxModules {
  static final List<String> MODULES =
      List.of("dense", "select", "sparse", "quantize", "delta", "local", "products", "checksum");

  /** Must equal THREADS in grid.cuh. */
  static final int THREADS_PER_BLOCK = 256;

  static final int LANES = 32;
  static final int WARPS_PER_BLOCK = THREADS_PER_BLOCK / LANES;

  private static final Pattern ENTRY = Pattern.compile("\\.entry (\\w+)\\(([^)]*)\\)");
  private static final Pattern PARAMETER =
      Pattern.compile("\\.param (?:\\.align \\d+ )?\\.(\\w+) \\w+(\\[\\d+])?");

  /**
   * A loaded kernel.
   *
   * @param parameters the parameter types as the PTX writes them, such as {@code u64} and {@code
   *     b8[24]}
   * @param residentBlocks how many thread blocks the device can run at once
   */
  record KernelEntry(CUfunction handle, List<String> parameters, int residentBlocks) {}

  private final Map<String, KernelEntry> entries = new HashMap<>();

  PtxModules(int multiprocessors) {
    for (String name : MODULES) {
      String ptx = readResource(name + ".ptx");
      CUmodule module = new CUmodule();
      byte[] image = (ptx + '\0').getBytes(UTF_8);
      check(
          "cuModuleLoadData of " + name + ".ptx",
          () -> JCudaDriver.cuModuleLoadData(module, image));
      parseSignatures(ptx)
          .forEach((entry, parameters) -> add(module, entry, parameters, multiprocessors));
    }
  }

  private void add(CUmodule module, String name, List<String> parameters, int multiprocessors) {
    CUfunction handle = new CUfunction();
    check(
        "cuModuleGetFunction of " + name,
        () -> JCudaDriver.cuModuleGetFunction(handle, module, name));
    int[] blocksPerMultiprocessor = new int[1];
    check(
        "cuOccupancyMaxActiveBlocksPerMultiprocessor",
        () ->
            JCudaDriver.cuOccupancyMaxActiveBlocksPerMultiprocessor(
                blocksPerMultiprocessor, handle, THREADS_PER_BLOCK, 0));
    entries.put(
        name,
        new KernelEntry(
            handle, parameters, Math.max(1, blocksPerMultiprocessor[0]) * multiprocessors));
  }

  /** Returns the parameter types of each kernel, by name. */
  static Map<String, List<String>> parseSignatures(String ptx) {
    Map<String, List<String>> signatures = new LinkedHashMap<>();
    for (Matcher entry = ENTRY.matcher(ptx); entry.find(); ) {
      signatures.put(
          entry.group(1),
          PARAMETER
              .matcher(entry.group(2))
              .results()
              .map(parameter -> parameter.group(1) + Objects.toString(parameter.group(2), ""))
              .toList());
    }
    return signatures;
  }

  static String readResource(String resource) {
    try (InputStream in = PtxModules.class.getResourceAsStream(resource)) {
      if (in == null) {
        throw new IllegalStateException(
            resource
                + " is missing from gradwire-cuda-kernels; keep its resources when you repackage"
                + " it");
      }
      return new String(in.readAllBytes(), UTF_8);
    } catch (IOException e) {
      throw new UncheckedIOException("cannot read " + resource + " from gradwire-cuda-kernels", e);
    }
  }

  KernelEntry entry(String name) {
    return requireNonNull(entries.get(name), name);
  }
}
