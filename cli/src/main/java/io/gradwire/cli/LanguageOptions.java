package io.gradwire.cli;

import io.gradwire.compress.Compression;
import io.gradwire.training.ActivationOptions;
import io.gradwire.training.PipelineOptions;
import io.gradwire.transport.internal.Quantities;
import io.gradwire.workloads.internal.Workload;
import io.gradwire.workloads.internal.data.Text;
import io.gradwire.workloads.internal.lm.Dimensions;
import io.gradwire.workloads.internal.lm.LanguageModelling;
import java.nio.file.Path;
import java.util.List;
import java.util.Locale;
import java.util.Objects;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Option;
import picocli.CommandLine.ParseResult;

/** The flags of {@code train} that apply only to the language model. */
final class LanguageOptions {
  static final int USUAL_STEPS = 512;
  static final int USUAL_BATCH = 16;
  static final double USUAL_RATE = 0.001;

  private static final int MAX_WIDTH = 4096;
  private static final int MAX_LAYERS = 256;
  private static final int MAX_CONTEXT = 4096;

  private static final List<String> OF_STAGES =
      List.of("--activations", "--micro-batches", "--buffer-memory", "--buffer-dir");
  private static final List<String> OF_THE_MODEL =
      List.of("--layers", "--width", "--context", "--samples", "--stages");

  @Option(
      names = "--layers",
      paramLabel = "N",
      description = "For lm: the transformer's layers (default: 4).")
  int layers = 4;

  @Option(
      names = "--width",
      paramLabel = "N",
      description = "For lm: the hidden size, a multiple of the head size of 32 (default: 64).")
  int width = 64;

  @Option(
      names = "--context",
      paramLabel = "N",
      description = "For lm: the context length in bytes (default: 64).")
  int context = 64;

  @Option(
      names = "--samples",
      paramLabel = "N",
      description = "For lm: train on only N samples (default: all).")
  @Nullable Integer samples;

  @Option(
      names = "--stages",
      paramLabel = "S",
      description =
          "For lm: split the layers into S pipeline stages; each replica takes S workers (default: 1).")
  int stages = 1;

  @Option(
      names = "--activations",
      paramLabel = "SPEC",
      description =
          "Compression between stages: none, aqsgd:forward=2,backward=4 or direct:forward=4,backward=8"
              + " (default: none).")
  String activations = "none";

  @Option(
      names = "--micro-batches",
      paramLabel = "N",
      description = "The maximum number of micro-batches in a batch (default: 8).")
  int microBatches = 8;

  @Option(
      names = "--buffer-memory",
      paramLabel = "BYTES",
      description =
          "The memory for aqsgd's buffers on each side of a stage boundary; the rest spill to a file"
              + " (default: 1G, or a quarter of the heap if less).")
  @Nullable String bufferMemory;

  @Option(
      names = "--buffer-dir",
      paramLabel = "DIR",
      description = "The folder for the spill file (default: the JVM's temporary folder).")
  @Nullable Path bufferFolder;

  /** Rejects invalid values, and flags that would have no effect. */
  void check(boolean chosen, ParseResult given) {
    if (!chosen) {
      refuse(given, OF_THE_MODEL, "is for the language model; add --model lm");
      refuse(given, OF_STAGES, "is for the language model in stages; add --model lm --stages 2");
      return;
    }
    Checks.within("--layers", layers, 1, MAX_LAYERS);
    Checks.within("--context", context, 1, MAX_CONTEXT);
    Checks.within("--samples", Objects.requireNonNullElse(samples, 1), 1, Integer.MAX_VALUE);
    Checks.within("--stages", stages, 1, MAX_LAYERS);
    Checks.within("--micro-batches", microBatches, 1, 1024);
    if (Checks.within("--width", width, Dimensions.HEAD_WIDTH, MAX_WIDTH) % Dimensions.HEAD_WIDTH
        != 0) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "--width is %d; it must be a multiple of %d, the width of one head",
              width,
              Dimensions.HEAD_WIDTH));
    }
    if (stages > layers) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "--stages is %d, but there are only %d layers to share; raise --layers",
              stages,
              layers));
    }
    if (stages == 1) {
      refuse(given, OF_STAGES, "is for a model in stages; add --stages 2");
    } else if (!activations().compression().name().equals("aqsgd")) {
      refuse(
          given,
          List.of("--buffer-memory", "--buffer-dir"),
          "is for the buffers of aqsgd; add --activations aqsgd");
    } else if (bufferFolder != null) {
      Checks.writable("--buffer-dir", bufferFolder);
    }
  }

  private static void refuse(ParseResult given, List<String> flags, String reason) {
    for (String flag : flags) {
      if (given.hasMatchedOption(flag)) {
        throw new IllegalArgumentException(flag + " " + reason);
      }
    }
  }

  Workload workload(@Nullable Path file, boolean validate) {
    Text text = file == null ? Text.wordNet(context) : Text.of(file, context);
    text = validate ? text.validating() : text;
    return new LanguageModelling(
        samples == null ? text : text.limitedTo(samples), new Dimensions(layers, width, context));
  }

  @Nullable PipelineOptions pipeline(Compression gradients) {
    return stages == 1
        ? null
        : PipelineOptions.ofStages(stages)
            .microBatches(microBatches)
            .activations(activations())
            .gradients(gradients);
  }

  private ActivationOptions activations() {
    ActivationOptions options = ActivationOptions.of(activations);
    if (bufferMemory != null) {
      options = options.memoryBytes(Quantities.bytes("--buffer-memory", bufferMemory));
    }
    return bufferFolder == null ? options : options.folder(bufferFolder);
  }
}
