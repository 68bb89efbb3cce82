package io.gradwire.experiments.plan;

import static java.util.Objects.requireNonNull;

import io.gradwire.cli.common.FlagChecks;
import io.gradwire.cli.common.JsonLine;
import io.gradwire.cli.common.TextReport;
import io.gradwire.compress.Compression;
import io.gradwire.internal.settings.WorkerSettings;
import io.gradwire.transport.internal.LinkProfile;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Command;
import picocli.CommandLine.Model.CommandSpec;
import picocli.CommandLine.Option;
import picocli.CommandLine.Spec;

/** The command {@code gradwire plan}. */
@Command(
    name = "plan",
    sortOptions = false,
    description =
        "Predict a job's traffic, step time and memory under each compression spec, and recommend"
            + " one.")
public final class PlanCommand implements Runnable {

  private static final Pattern COUNT =
      Pattern.compile("(?i)(\\d{1,15}(?:\\.\\d+)?(?:e\\d{1,2})?) *([kmbgt]?)");
  private static final Map<String, Double> UNITS =
      Map.of("", 1.0, "k", 1e3, "m", 1e6, "b", 1e9, "g", 1e9, "t", 1e12);
  private static final double MAX_PARAMETERS = 1e14;

  @Spec CommandSpec spec;

  @Option(
      names = "--parameters",
      required = true,
      paramLabel = "N",
      description = "The model's size, such as 1863690, 125M or 1.3B.")
  String parameters = "";

  @Option(
      names = "--workers",
      required = true,
      paramLabel = "N",
      description = "The size of the group.")
  int workers;

  @Option(
      names = "--link",
      required = true,
      paramLabel = "LINK",
      description = "Each worker's rate and the round trip, such as 100mbit,50ms.")
  String link = "";

  @Option(
      names = "--step",
      required = true,
      paramLabel = "TIME",
      description = "The time of one training step without communication, such as 400ms.")
  String step = "";

  @Option(
      names = "--compression",
      paramLabel = "SPEC",
      description = "An additional spec to predict; may be repeated.")
  List<String> extraSpecs = new ArrayList<>();

  @Option(
      names = "--copy-rate",
      paramLabel = "GB/S",
      description =
          "The training device's memory copy rate in GB/s (default: this machine's, or 1000"
              + " if the step is too short for this machine).")
  @Nullable Double copyRate;

  @Option(names = "--json", description = "Print one JSON object for each spec.")
  boolean json;

  private long parseParameterCount() {
    Matcher match =
        COUNT.matcher(parameters.strip().replaceAll("(?<=\\d)[,_](?=\\d{3}(?!\\d))", ""));
    double count =
        match.matches()
            ? Double.parseDouble(match.group(1))
                * requireNonNull(UNITS.get(match.group(2).toLowerCase(Locale.ROOT)))
            : 0;
    if (count < 1 || count > MAX_PARAMETERS) {
      throw new IllegalArgumentException(
          "--parameters is \""
              + parameters
              + "\"; write a count from 1 to 100T, such as 1863690, 125M or 1.3B");
    }
    return Math.round(count);
  }

  @Override
  public void run() {
    if (copyRate != null && !(copyRate >= 0.001 && copyRate <= 1e6)) {
      throw new IllegalArgumentException(
          "--copy-rate is " + copyRate + "; write gigabytes a second, from 0.001 to 1e6");
    }
    extraSpecs.forEach(Compression::parse);
    StepCostModel.Job job =
        new StepCostModel.Job(
            parseParameterCount(),
            FlagChecks.requireInRange("--workers", workers, 1, WorkerSettings.MAX_SIZE),
            LinkProfile.parse(link),
            FlagChecks.parseDuration("--step", step, Duration.ofNanos(1000), Duration.ofHours(24))
                    .toNanos()
                / 1e6,
            copyRate == null ? 0 : copyRate * 1e9);
    try (CodecProfiler profiler = new CodecProfiler(job.parameters())) {
      StepCostModel costModel = new StepCostModel(job, profiler);
      List<StepCostForecast> requested = extraSpecs.stream().map(costModel::forecast).toList();
      List<StepCostForecast> standard = costModel.forecastStandardSpecs();
      List<StepCostForecast> all =
          Stream.concat(standard.stream(), requested.stream()).distinct().toList();
      StepCostForecast chosen = costModel.recommend(standard);
      if (json) {
        all.forEach(
            each ->
                spec.commandLine().getOut().println(asJson(each, each.equals(chosen), costModel)));
      } else {
        spec.commandLine().getOut().println(asText(job, costModel, all, chosen));
      }
    }
  }

  private static String routingName(StepCostForecast forecast) {
    return forecast.routing().name().toLowerCase(Locale.ROOT);
  }

  private static JsonLine asJson(
      StepCostForecast forecast, boolean chosen, StepCostModel costModel) {
    return new JsonLine()
        .put("spec", forecast.spec())
        .put("exchange", routingName(forecast))
        .put("bytes_per_step", Math.round(forecast.bytes()))
        .put("step_ms", forecast.stepMs())
        .put("memory_bytes", Math.round(forecast.memoryBytes()))
        .put("copy_gbs", costModel.copyRate() / 1e9)
        .put("recommended", chosen);
  }

  private String asText(
      StepCostModel.Job job,
      StepCostModel costModel,
      List<StepCostForecast> all,
      StepCostForecast chosen) {
    TextReport text = new TextReport();
    String name =
        "%-" + all.stream().mapToInt(each -> each.spec().length()).max().orElseThrow() + "s";
    text.add(
        "%,d parameters on %d workers, link %s, %,.1f ms of compute a step%n",
        job.parameters(), job.workers(), job.link(), job.stepMs());
    text.add(
        name + "  %-8s %16s %12s %16s",
        "spec",
        "exchange",
        "bytes a step",
        "ms a step",
        "more memory, MB");
    for (StepCostForecast each : all) {
      text.add(
          name + "  %-8s %,16.0f %,12.1f %,16.1f",
          each.spec(),
          routingName(each),
          each.bytes(),
          each.stepMs(),
          each.memoryBytes() / 1e6);
    }
    text.add(
        "%nUse %s: the least lossy of the usual schemes within 10%% of the fastest step.",
        chosen.spec());
    boolean scaled = copyRate != null || costModel.assumesAccelerator();
    text.add(
        "The codecs were timed here, where a copy runs at %,.1f GB/s"
            + (scaled ? ", and scaled to %,.1f GB/s." : "."),
        costModel.hostCopyRate() / 1e9,
        costModel.copyRate() / 1e9);
    if (costModel.assumesAccelerator()) {
      text.add(
          "That is a guess, since the step is too short for this machine; give yours with"
              + " --copy-rate.");
    }
    return text.toString();
  }
}
