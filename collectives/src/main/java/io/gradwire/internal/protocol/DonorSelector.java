package io.gradwire.internal.protocol;

import io.gradwire.internal.membership.MemberInfo;
import java.util.Collection;
import java.util.Comparator;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import org.jspecify.annotations.Nullable;

/**
 * Chooses the <i>extra donors</i>, which send a joiner slices of a snapshot beside the lead donor.
 * Each failed attempt halves the number of donors, so the fourth at the latest depends on the lead
 * donor alone.
 */
final class DonorSelector {
  static final int MAX_DONORS = 8;

  private final Set<Long> excluded = new HashSet<>();
  private int maxDonors = MAX_DONORS;

  /** Returns the extra donors, or null while the link to one of them is still being made. */
  @Nullable List<RemotePeer> select(
      MemberInfo self, RemotePeer leadDonor, Collection<RemotePeer> members) {
    // The slowest slice sets the pace, so members at the joiner's site are not mixed with others.
    List<RemotePeer> near =
        members.stream()
            .filter(peer -> !self.site().isEmpty() && self.site().equals(peer.memberInfo.site()))
            .toList();
    List<RemotePeer> chosen =
        (near.isEmpty() ? members : near)
            .stream()
                .filter(peer -> peer != leadDonor && isUsable(peer))
                // Workers that join at the same time start with different members.
                .sorted(Comparator.comparingInt(peer -> peer.ranksAfter(self)))
                .limit(maxDonors - 1L)
                .toList();
    return chosen.stream().allMatch(peer -> peer.link.isUp()) ? chosen : null;
  }

  /** Several slices would gain nothing from sharing one relay. */
  private boolean isUsable(RemotePeer peer) {
    String relay = peer.link.relay();
    return peer.lossReason() == null
        && (relay == null || relay.isEmpty())
        && !excluded.contains(peer.memberInfo.incarnation());
  }

  /** Records a failed attempt, and the extra donor that is to blame, if one is known. */
  void onFailure(@Nullable RemotePeer culprit) {
    maxDonors = Math.max(1, maxDonors / 2);
    if (culprit != null) {
      excluded.add(culprit.memberInfo.incarnation());
    }
  }

  void onJoined() {
    excluded.clear();
    maxDonors = MAX_DONORS;
  }
}
