package io.gradwire.cli;

import io.gradwire.internal.membership.Control;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.stream.Collectors;

/** A coordinator's status, formatted as text or JSON for {@code gradwire status}. */
record StatusReport(Control.Status status) {
  /** The rows of the view's members, including those that the coordinator has lost contact with. */
  List<Control.Row> members() {
    return status.rows().stream().filter(row -> row.state().matches("member|silent")).toList();
  }

  private long round() {
    return members().stream().mapToLong(row -> row.progress().round()).max().orElse(0);
  }

  private static double roundTripMs(Control.Row row) {
    long roundTripNs = row.progress().roundTripNs();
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
        .put("workers", status.rows().stream().map(StatusReport::asJson).toList())
        .put("paths", PairPath.among(members()).stream().map(PairPath::asJson).toList())
        .toString();
  }

  private static JsonLine asJson(Control.Row row) {
    return new JsonLine()
        .put("rank", row.worker().rank())
        .put("address", row.worker().address().toString())
        .put("site", row.worker().site())
        .put("state", row.state())
        .put("round", row.progress().round())
        .put("bytes_sent", row.progress().bytesSent())
        .put("bytes_received", row.progress().bytesReceived())
        .put("round_trip_ms", roundTripMs(row));
  }

  String asText() {
    List<String> lines = new ArrayList<>(List.of("job \"" + status.job() + "\": " + summary()));
    int width =
        status.rows().stream()
            .mapToInt(row -> row.worker().address().toString().length())
            .reduce("address".length(), Math::max);
    String columns = "%4s  %-" + width + "s  %-7s %11s %17s %17s %11s";
    if (status.rows().stream().anyMatch(row -> !row.worker().site().isEmpty())) {
      columns += "  %s";
    }
    if (!status.rows().isEmpty()) {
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
    for (Control.Row row : status.rows()) {
      double roundTripMs = roundTripMs(row);
      lines.add(
          String.format(
              Locale.ROOT,
              columns,
              row.worker().rank(),
              row.worker().address(),
              row.state(),
              grouped(row.progress().round()),
              grouped(row.progress().bytesSent()),
              grouped(row.progress().bytesReceived()),
              Double.isNaN(roundTripMs) ? "-" : String.format(Locale.ROOT, "%.1f ms", roundTripMs),
              row.worker().site().isEmpty() ? "-" : row.worker().site()));
    }
    lines.addAll(paths());
    // These strings came from the network, so replace control characters before a terminal sees
    // them.
    return lines.stream()
        .map(line -> line.replaceAll("\\p{Cc}", "?"))
        .collect(Collectors.joining(System.lineSeparator()));
  }

  /** One line for each member and route, listing the higher ranks that it reaches by that route. */
  private List<String> paths() {
    Map<String, String> lines = new LinkedHashMap<>();
    for (PairPath pair : PairPath.among(members())) {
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
          grouped(round()));
    }
    return status.rows().isEmpty()
        ? "no group, and no worker waits"
        : String.format(
            Locale.ROOT,
            "no group yet, %d of %d workers waiting (at least %d)",
            status.rows().size(),
            status.size(),
            status.minMembers());
  }

  private static String grouped(long number) {
    return String.format(Locale.ROOT, "%,d", number);
  }
}
