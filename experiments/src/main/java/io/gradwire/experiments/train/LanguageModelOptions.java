package io.gradwire.experiments.train;

import static io.gradwire.cli.common.FlagChecks.badInput;
import static io.gradwire.cli.common.FlagChecks.rejectFlags;

import io.gradwire.cli.common.FlagChecks;
import io.gradwire.compress.Compression;
import io.gradwire.experiments.data.TextDataset;
import io.gradwire.experiments.model.LanguageModelWorkload;
import io.gradwire.experiments.model.TransformerDimensions;
import io.gradwire.experiments.train.run.TrainingWorkload;
import io.gradwire.training.ActivationOptions;
import io.gradwire.training.PipelineOptions;
import io.gradwire.transport.internal.UnitParser;
import java.nio.file.Path;
import java.util.List;
import java.util.Objects;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Option;
import picocli.CommandLine.ParseResult;

/** The flags of {@code train} that apply only to the language model. */
final class LanguageModelOptions {
  static final int DEFAULT_STEPS = 512;
  static final int DEFAULT_BATCH = 16;

  private static final int MAX_WIDTH = 4096;
  private static final int MAX_LAYERS = 256;
  private static final int MAX_CONTEXT = 4096;

  private static final List<String> PIPELINE_FLAGS =
      List.of("--activations", "--micro-batches", "--buffer-memory", "--buffer-dir");
  private static final List<String> MODEL_FLAGS =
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
          "For lm: split the layers into S pipeline stages; each replica takes S workers (default:"
              + " 1).")
  int stages = 1;

  @Option(
      names = "--activations",
      paramLabel = "SPEC",
      description =
          "Compression between stages: none, aqsgd:forward=2,backward=4 or"
              + " direct:forward=4,backward=8 (default: none).")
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
          "The memory for aqsgd's buffers on each side of a stage boundary; the rest spill to a"
              + " file (default: 1G, or a quarter of the heap if less).")
  @Nullable String bufferMemory;

  @Option(
      names = "--buffer-dir",
      paramLabel = "DIR",
      description = "The folder for the spill file (default: the JVM's temporary folder).")
  @Nullable Path bufferFolder;

  /** Rejects invalid values, and flags that would have no effect. */
  void check(boolean isLanguageModel, ParseResult parsed) {
    if (!isLanguageModel) {
      rejectFlags(parsed, MODEL_FLAGS, "is for the language model; add --model lm");
      rejectFlags(
          parsed, PIPELINE_FLAGS, "is for the language model in stages; add --model lm --stages 2");
      return;
    }
    FlagChecks.requireInRange("--layers", layers, 1, MAX_LAYERS);
    FlagChecks.requireInRange("--context", context, 1, MAX_CONTEXT);
    FlagChecks.requireInRange(
        "--samples", Objects.requireNonNullElse(samples, 1), 1, Integer.MAX_VALUE);
    FlagChecks.requireInRange("--stages", stages, 1, MAX_LAYERS);
    FlagChecks.requireInRange("--micro-batches", microBatches, 1, 1024);
    if (FlagChecks.requireInRange("--width", width, TransformerDimensions.HEAD_WIDTH, MAX_WIDTH)
            % TransformerDimensions.HEAD_WIDTH
        != 0) {
      throw badInput(
          "--width is %d; it must be a multiple of %d, the width of one head",
          width, TransformerDimensions.HEAD_WIDTH);
    }
    if (stages > layers) {
      throw badInput(
          "--stages is %d, but there are only %d layers to share; raise --layers", stages, layers);
    }
    if (stages == 1) {
      rejectFlags(parsed, PIPELINE_FLAGS, "is for a model in stages; add --stages 2");
    } else if (!activations().compression().name().equals("aqsgd")) {
      rejectFlags(
          parsed,
          List.of("--buffer-memory", "--buffer-dir"),
          "is for the buffers of aqsgd; add --activations aqsgd");
    } else if (bufferFolder != null) {
      FlagChecks.requireWritable("--buffer-dir", bufferFolder);
    }
  }

  TrainingWorkload workload(@Nullable Path file, boolean validate) {
    TextDataset text = file == null ? TextDataset.wordNet(context) : TextDataset.of(file, context);
    text = validate ? text.withValidationSplit() : text;
    return new LanguageModelWorkload(
        samples == null ? text : text.limitedTo(samples),
        new TransformerDimensions(layers, width, context));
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
      options = options.memoryBytes(UnitParser.parseBytes("--buffer-memory", bufferMemory));
    }
    return bufferFolder == null ? options : options.folder(bufferFolder);
  }
}
