package io.gradwire.workloads.internal;

import io.gradwire.Communicator;
import io.gradwire.internal.exchange.Call;
import io.gradwire.internal.group.Gateway;
import io.gradwire.internal.group.Member;
import java.util.List;
import java.util.SortedMap;

/** The workers of a training run, as far as they compare their plans and pool their figures. */
interface Crew extends AutoCloseable {
  /** Workers that have servers meet there, since they may form no group. */
  static Crew of(Communicator world) {
    Gateway gateway = Gateway.of(world);
    return gateway.settings().servers().areSet()
        ? new ServerCrew(gateway)
        : new Group(Member.of(world));
  }

  /** Checks that those who start together agree on a call. One that comes later skips it. */
  void start(Call call);

  /** Gives every worker the workers' notes by rank, once they agree on a call. */
  SortedMap<Integer, byte[]> gather(Call call, byte[] note);

  /** Whether this worker is the one to report, as of the latest call. */
  boolean leads();

  /** The ranks at the latest call, in order. */
  List<Integer> members();

  @Override
  void close();

  /** The members of a communicator. */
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
