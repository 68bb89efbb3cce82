package io.gradwire.server.internal.serve;

import io.gradwire.server.internal.state.History;
import io.gradwire.server.internal.state.Ledger;
import io.gradwire.server.internal.state.Values;
import io.gradwire.server.internal.terms.Range;
import io.gradwire.server.internal.wire.Envelope;
import io.gradwire.server.internal.wire.Reply;
import io.gradwire.server.internal.wire.Want;
import org.jspecify.annotations.Nullable;

/**
 * The reply to a pull. It brings the client's copy of a range up to date, by sending either the deltas since the client's version or all values.
 * <p>Values are read straight from the live range, so each chunk has the version at which it was sent. The deltas from the first of those versions to the last follow, and the client adds each delta to the chunks that are older. If the delta log no longer has them, the client's copy remains a mixture of versions.
 */
final class ValuesDelivery extends Delivery {
  private final Values values;
  private final History history;
  private final Range range;
  private final Want want;
  private boolean planned;
  private boolean whole;
  private long offset;
  private long end;
  private long first;
  private long reached;
  private long target;

  ValuesDelivery(Reply.Answer answer, Ledger ledger, Want want) {
    super(answer);
    values = ledger.values();
    history = values.history();
    range = ledger.range();
    this.want = want;
  }

  private void plan(boolean byChanges) {
    planned = true;
    whole = !byChanges;
    offset = 0;
    end =
        byChanges
            ? 0
            : want.version() >= values.assigned() ? range.live().length() : range.length();
    target = values.version();
    first = byChanges ? want.version() : target;
    reached = first;
  }

  @Override
  @Nullable Envelope next() {
    if (!planned || (whole && values.assigned() > first)) {
      plan(!planned && want.kind() == Want.Kind.CHANGES && history.covers(want.version()));
    }
    if (offset < end) {
      long length = Math.min(Reply.Values.MAX_LENGTH, end - offset);
      target = values.version();
      Envelope piece =
          new Envelope(new Reply.Values(target, offset)::write, values.slice(offset, length));
      offset += length;
      return piece;
    }
    while (reached < target) {
      long version = reached + 1;
      History.Entry entry = history.at(version);
      if (entry == null) {
        return fallBack();
      }
      reached = version;
      if (entry.frame() != null) {
        validWhile(() -> history.at(version) != null);
        return enclosure(Reply.Kind.CHANGE, version, entry.frame());
      }
    }
    conclude(Reply.Status.OK, target, true);
    return null;
  }

  private @Nullable Envelope fallBack() {
    if (whole) {
      conclude(Reply.Status.OK, first, false);
      return null;
    }
    plan(false);
    return next();
  }

  @Override
  void lost() {
    reached--;
  }
}
