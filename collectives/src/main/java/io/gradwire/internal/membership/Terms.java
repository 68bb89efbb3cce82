package io.gradwire.internal.membership;

import io.gradwire.internal.settings.Settings;
import io.gradwire.internal.wire.Fields;
import io.gradwire.internal.wire.MalformedException;
import io.netty.buffer.ByteBuf;

/** What all workers of a group must have been started with. */
public record Terms(int size, int minMembers) {
  /** Whether the group outlives a loss. */
  public boolean isElastic() {
    return minMembers < size;
  }

  /** Words how a worker's terms differ from those of {@code whom}. */
  String difference(Applicant applicant, Terms usual, String whom) {
    boolean sized = size != usual.size;
    return "%s has %s %d but %s has %d; set the same one on all ranks"
        .formatted(
            applicant,
            sized ? "WORLD_SIZE" : "GRADWIRE_MIN_MEMBERS",
            sized ? size : minMembers,
            whom,
            sized ? usual.size : usual.minMembers);
  }

  void write(ByteBuf out) {
    out.writeIntLE(size).writeIntLE(minMembers);
  }

  static Terms read(Fields in) {
    Terms terms = new Terms(in.i32(), in.i32());
    if (terms.minMembers < 1 || terms.minMembers > terms.size || terms.size > Settings.MAX_SIZE) {
      throw new MalformedException("sent an impossible world size");
    }
    return terms;
  }
}
