package io.gradwire.cli.admin;

import io.gradwire.cli.common.JsonLine;
import io.gradwire.internal.membership.CoordinatorMessage;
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

  private static double roundTripMs(CoordinatorMessage.WorkerStatus workerStatus) {
    long roundTripNs = workerStatus.progress().roundTripNs();
    return roundTripNs == 0 ? Double.NaN : (double) roundTripNs / 1e6;
  }

  String asJson() {
    return new JsonLine()
        .put("job", status.job())
        .put("view", status.view())
        .put("members", members().size())
        .put("size", status.size())
        .put("min_members", status.minMembers())
        .put("round", round())
        .put("workers", status.workerStatus().stream().map(StatusReport::asJson).toList())
        .put(
            "paths",
            MemberPairRoute.allPairs(members()).stream().map(MemberPairRoute::asJson).toList())
        .toString();
  }

  private static JsonLine asJson(CoordinatorMessage.WorkerStatus workerStatus) {
    return new JsonLine()
        .put("rank", workerStatus.worker().rank())
        .put("address", workerStatus.worker().address().toString())
        .put("site", workerStatus.worker().site())
        .put("state", workerStatus.state().toString())
        .put("round", workerStatus.progress().round())
        .put("bytes_sent", workerStatus.progress().bytesSent())
        .put("bytes_received", workerStatus.progress().bytesReceived())
        .put("round_trip_ms", roundTripMs(workerStatus));
  }

  String asText() {
    List<String> lines = new ArrayList<>(List.of("job \"" + status.job() + "\": " + summary()));
    int width =
        status.workerStatus().stream()
            .mapToInt(workerStatus -> workerStatus.worker().address().toString().length())
            .reduce("address".length(), Math::max);
    String columns = "%4s  %-" + width + "s  %-7s %11s %17s %17s %11s";
    if (status.workerStatus().stream()
        .anyMatch(workerStatus -> !workerStatus.worker().site().isEmpty())) {
      columns += "  %s";
    }
    if (!status.workerStatus().isEmpty()) {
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
              "site"));
    }
    for (CoordinatorMessage.WorkerStatus workerStatus : status.workerStatus()) {
      double roundTripMs = roundTripMs(workerStatus);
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
              workerStatus.worker().site().isEmpty() ? "-" : workerStatus.worker().site()));
    }
    lines.addAll(paths());
    // These strings came from the network, so replace control characters before a terminal sees
    // them.
    return lines.stream()
        .map(ErrorText::printable)
        .collect(Collectors.joining(System.lineSeparator()));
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
          "view %d, %d of %d members (at least %d), round %s",
          status.view(),
          members().size(),
          status.size(),
          status.minMembers(),
          formatCount(round()));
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

  private static String formatCount(long number) {
    return String.format(Locale.ROOT, "%,d", number);
  }
}
