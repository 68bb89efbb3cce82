package io.gradwire.cli.admin;

import io.gradwire.cli.common.JsonLine;
import io.gradwire.internal.membership.CoordinatorMessage;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;
import org.jspecify.annotations.Nullable;

/**
 * How two members are connected, as last reported by the one with the lower rank. Shown by {@code
 * gradwire status}.
 *
 * @param relay the relay's address; empty for a direct link, and null if the link is down
 */
record MemberPairRoute(int lower, int higher, @Nullable String relay) {
  /** The route of every pair of the members, which must be sorted by rank. */
  static List<MemberPairRoute> allPairs(List<CoordinatorMessage.WorkerStatus> members) {
    List<MemberPairRoute> pairs = new ArrayList<>();
    for (int i = 0; i < members.size(); i++) {
      CoordinatorMessage.WorkerStatus lower = members.get(i);
      Map<Integer, String> relays =
          lower.progress().paths().stream()
              .flatMap(path -> path.ranks().stream().map(rank -> Map.entry(rank, path.relay())))
              .collect(Collectors.toMap(Map.Entry::getKey, Map.Entry::getValue, (a, b) -> a));
      for (CoordinatorMessage.WorkerStatus higher : members.subList(i + 1, members.size())) {
        int rank = higher.worker().rank();
        pairs.add(new MemberPairRoute(lower.worker().rank(), rank, relays.get(rank)));
      }
    }
    return pairs;
  }

  private String kind() {
    return relay == null ? "down" : relay.isEmpty() ? "direct" : "relay";
  }

  String asText() {
    return relay == null || relay.isEmpty() ? kind() : kind() + " " + relay;
  }

  JsonLine asJson() {
    return new JsonLine()
        .put("ranks", List.of(lower, higher))
        .put("path", kind())
        .put("relay", relay == null || relay.isEmpty() ? null : relay);
  }
}
