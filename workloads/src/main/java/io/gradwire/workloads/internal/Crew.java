package io.gradwire.workloads.internal;

import io.gradwire.Communicator;
import io.gradwire.internal.exchange.Call;
import io.gradwire.internal.group.Gateway;
import io.gradwire.internal.group.Member;
import java.util.List;
import java.util.SortedMap;

/** The workers of a {@link TrainingRun}, for checking that their plans match and for gathering their measurements. */
interface Crew extends AutoCloseable {
  /** Workers that use parameter servers communicate through those, because they may have no collective group. */
  static Crew of(Communicator world) {
    Gateway gateway = Gateway.of(world);
    return gateway.settings().servers().areSet()
        ? new ServerCrew(gateway)
        : new Group(Member.of(world));
  }

  /** Checks that the workers that start together have the same call signature. A later joiner skips the check. */
  void start(Call call);

  /** Checks that all workers have the same call signature, and returns their payloads by rank. */
  SortedMap<Integer, byte[]> gather(Call call, byte[] note);

  /** Whether this worker should print the report, as of the latest call. */
  boolean leads();

  /** The members' ranks as of the latest call, in order. */
  List<Integer> members();

  @Override
  void close();

  /** The implementation that uses a communicator's collectives. */
  record Group(Member world) implements Crew {
    @Override
    public void start(Call call) {
      world.asMember(() -> gather(call, new byte[0]));
    }

    @Override
    public SortedMap<Integer, byte[]> gather(Call call, byte[] note) {
      return world.gather(call, note);
    }

    @Override
    public List<Integer> members() {
      return world.view().members();
    }

    @Override
    public boolean leads() {
      return world.view().isLeader();
    }

    @Override
    public void close() {}
  }
}
