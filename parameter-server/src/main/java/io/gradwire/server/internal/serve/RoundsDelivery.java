package io.gradwire.server.internal.serve;

import io.gradwire.server.internal.state.History;
import io.gradwire.server.internal.wire.Bodies;
import io.gradwire.server.internal.wire.Envelope;
import io.gradwire.server.internal.wire.Reply;
import io.gradwire.server.internal.wire.Want;
import org.jspecify.annotations.Nullable;

/** The reply to a pull of an averaging-only tensor. It sends the last round's mean, or every round since a given version with its summary. */
final class RoundsDelivery extends Delivery {
  private final History history;
  private final boolean all;
  private long target;
  private long reached;
  private boolean verdictSent;

  RoundsDelivery(Reply.Answer answer, History history, Want want) {
    super(answer);
    this.history = history;
    all = want.kind() == Want.Kind.ROUNDS;
    target = history.version();
    reached = all ? want.version() : Math.max(0, target - 1);
  }

  @Override
  @Nullable Envelope next() {
    while (reached < target) {
      long version = reached + 1;
      History.Entry entry = history.at(version);
      if (entry == null && all) {
        conclude(Reply.Status.GONE, target, false);
        return null;
      } else if (entry == null) {
        target = history.version();
        reached = target - 1;
      } else if (all && !verdictSent) {
        verdictSent = true;
        return enclosure(Reply.Kind.VERDICT, version, Bodies.of(entry.verdict()));
      } else {
        verdictSent = false;
        reached = version;
        if (entry.frame() != null) {
          validWhile(() -> history.at(version) != null);
          return enclosure(Reply.Kind.CHANGE, version, entry.frame());
        }
      }
    }
    conclude(Reply.Status.OK, target, true);
    return null;
  }

  @Override
  void lost() {
    reached--;
  }
}
