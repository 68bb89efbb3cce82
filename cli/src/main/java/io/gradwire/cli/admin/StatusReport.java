package io.gradwire.cli.admin;

import io.gradwire.cli.common.JsonLine;
import io.gradwire.internal.membership.CoordinatorMessage;
import io.gradwire.internal.telemetry.TrainingProgress;
import io.gradwire.transport.internal.ErrorText;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.stream.Collectors;

/** A coordinator's status, formatted as text or JSON for {@code gradwire status}. */
public record StatusReport(CoordinatorMessage.Status status) {
  /** The rows of the view's members, including those that the coordinator has lost contact with. */
  public List<CoordinatorMessage.WorkerStatus> members() {
    return status.workerStatus().stream()
        .filter(workerStatus -> workerStatus.state().isMember())
        .toList();
  }

  private long round() {
    return members().stream()
        .mapToLong(workerStatus -> workerStatus.progress().round())
        .max()
        .orElse(0);
  }

  /** The job's progress. A silent member adds its position, but not its last rate. */
  public TrainingProgress training() {
    return members().stream()
        .map(StatusReport::training)
        .reduce(TrainingProgress.NONE, TrainingProgress::plus);
  }

  private static TrainingProgress training(CoordinatorMessage.WorkerStatus workerStatus) {
    TrainingProgress reported = workerStatus.progress().training();
    return workerStatus.state() == CoordinatorMessage.WorkerState.MEMBER
        ? reported
        : new TrainingProgress(reported.step(), reported.epoch(), 0);
  }

  private static JsonLine putTraining(JsonLine json, TrainingProgress training) {
    boolean trains = training.step() != TrainingProgress.UNKNOWN;
    return json.put("step", trains ? Long.valueOf(training.step()) : null)
        .put(
            "epoch",
            training.epoch() == TrainingProgress.UNKNOWN ? null : Long.valueOf(training.epoch()))
        .put("samples_per_second", trains ? training.samplesPerSecond() : Double.NaN);
  }

  private static double roundTripMs(CoordinatorMessage.WorkerStatus workerStatus) {
    long roundTripNs = workerStatus.progress().roundTripNs();
    return roundTripNs == 0 ? Double.NaN : (double) roundTripNs / 1e6;
  }

  String asJson() {
    JsonLine job =
        new JsonLine()
            .put("job", status.job())
            .put("view", status.view())
            .put("members", members().size())
            .put("size", status.size())
            .put("min_members", status.minMembers())
            .put("round", round());
    return putTraining(job, training())
        .put("voters", status.voters())
        .put("workers", status.workerStatus().stream().map(StatusReport::asJson).toList())
        .put(
            "paths",
            MemberPairRoute.allPairs(members()).stream().map(MemberPairRoute::asJson).toList())
        .toString();
  }

  private static JsonLine asJson(CoordinatorMessage.WorkerStatus workerStatus) {
    JsonLine worker =
        new JsonLine()
            .put("rank", workerStatus.worker().rank())
            .put("address", workerStatus.worker().address().toString())
            .put("site", workerStatus.worker().site())
            .put("state", workerStatus.state().toString())
            .put("round", workerStatus.progress().round())
            .put("bytes_sent", workerStatus.progress().bytesSent())
            .put("bytes_received", workerStatus.progress().bytesReceived())
            .put("round_trip_ms", roundTripMs(workerStatus));
    return putTraining(worker, training(workerStatus));
  }

  String asText() {
    List<String> lines = new ArrayList<>(List.of("job \"" + status.job() + "\": " + summary()));
    if (!status.workerStatus().isEmpty()) {
      lines.addAll(table());
    }
    if (!status.voters().isEmpty()) {
      lines.add(
          String.format(
              Locale.ROOT,
              "Rank %d is the coordinator, and ranks %s vote",
              status.voters().get(0),
              status.voters().stream()
                  .sorted()
                  .map(Object::toString)
                  .collect(Collectors.joining(", "))));
    }
    lines.addAll(paths());
    // These strings came from the network, so replace control characters before a terminal sees
    // them.
    return lines.stream()
        .map(ErrorText::printable)
        .collect(Collectors.joining(System.lineSeparator()));
  }

  /** The table of workers. It has columns for training and for sites only if they have values. */
  private List<String> table() {
    List<CoordinatorMessage.WorkerStatus> workers = status.workerStatus();
    int width =
        workers.stream()
            .mapToInt(each -> each.worker().address().toString().length())
            .reduce("address".length(), Math::max);
    String columns = "%4s  %-" + width + "s  %-7s %11s %17s %17s %11s";
    if (workers.stream().anyMatch(each -> training(each).step() != TrainingProgress.UNKNOWN)) {
      columns += " %8$11s %9$6s %10$10s";
    }
    if (workers.stream().anyMatch(each -> !each.worker().site().isEmpty())) {
      columns += "  %11$s";
    }
    List<String> lines = new ArrayList<>();
    lines.add(
        String.format(
            Locale.ROOT,
            columns,
            "rank",
            "address",
            "state",
            "round",
            "bytes sent",
            "bytes received",
            "round trip",
            "step",
            "epoch",
            "samples/s",
            "site"));
    for (CoordinatorMessage.WorkerStatus workerStatus : workers) {
      double roundTripMs = roundTripMs(workerStatus);
      TrainingProgress training = training(workerStatus);
      lines.add(
          String.format(
              Locale.ROOT,
              columns,
              workerStatus.worker().rank(),
              workerStatus.worker().address(),
              workerStatus.state(),
              formatCount(workerStatus.progress().round()),
              formatCount(workerStatus.progress().bytesSent()),
              formatCount(workerStatus.progress().bytesReceived()),
              Double.isNaN(roundTripMs) ? "-" : String.format(Locale.ROOT, "%.1f ms", roundTripMs),
              formatCount(training.step()),
              formatCount(training.epoch()),
              training.step() == TrainingProgress.UNKNOWN
                  ? "-"
                  : formatRate(training.samplesPerSecond()),
              workerStatus.worker().site().isEmpty() ? "-" : workerStatus.worker().site()));
    }
    return lines;
  }

  /** One line for each member and route, listing the higher ranks that it reaches by that route. */
  private List<String> paths() {
    Map<String, String> lines = new LinkedHashMap<>();
    for (MemberPairRoute pair : MemberPairRoute.allPairs(members())) {
      lines.merge(
          "rank " + pair.lower() + " to %s: " + pair.asText().replace("%", "%%"),
          Integer.toString(pair.higher()),
          (some, more) -> some + ", " + more);
    }
    return lines.entrySet().stream()
        .map(line -> String.format(Locale.ROOT, line.getKey(), line.getValue()))
        .toList();
  }

  private String summary() {
    if (status.view() > 0) {
      return String.format(
          Locale.ROOT,
          "view %d, %d of %d members (at least %d), round %s%s",
          status.view(),
          members().size(),
          status.size(),
          status.minMembers(),
          formatCount(round()),
          describeTraining());
    }
    return status.workerStatus().isEmpty()
        ? "no group, and no worker waits"
        : String.format(
            Locale.ROOT,
            "no group yet, %d of %d workers waiting (at least %d)",
            status.workerStatus().size(),
            status.size(),
            status.minMembers());
  }

  private String describeTraining() {
    TrainingProgress training = training();
    if (training.step() == TrainingProgress.UNKNOWN) {
      return "";
    }
    return String.format(
        Locale.ROOT,
        ", step %s%s, %s samples/s",
        formatCount(training.step()),
        training.epoch() == TrainingProgress.UNKNOWN
            ? ""
            : ", epoch " + formatCount(training.epoch()),
        formatRate(training.samplesPerSecond()));
  }

  private static String formatRate(double rate) {
    return String.format(Locale.ROOT, rate > 0 && rate < 10 ? "%.2f" : "%,.0f", rate);
  }

  private static String formatCount(long number) {
    return number == TrainingProgress.UNKNOWN ? "-" : String.format(Locale.ROOT, "%,d", number);
  }
}
