package io.gradwire.training.internal;

import io.gradwire.compress.Tensor;
import io.gradwire.internal.exchange.Call;
import io.gradwire.internal.group.Member;
import java.util.List;
import java.util.SortedMap;

/** The workers that train one model, as far as starting and restoring it need them. */
interface Company {

  int rank();

  /** The ranks that were in the latest round, ascending. */
  List<Integer> members();

  /** Gives every member the members' notes by rank, once they agree on a call. */
  SortedMap<Integer, byte[]> gather(Call call, byte[] note);

  /** Gives every member the root's tensor. Returns false, on all, if that has to be tried again. */
  boolean broadcast(Tensor tensor, int root);

  static Company of(Member world) {
    return new Company() {
      @Override
      public int rank() {
        return world.rank();
      }

      @Override
      public List<Integer> members() {
        return world.view().members();
      }

      @Override
      public SortedMap<Integer, byte[]> gather(Call call, byte[] note) {
        return world.gather(call, note);
      }

      @Override
      public boolean broadcast(Tensor tensor, int root) {
        return !world.tryBroadcast(tensor, root).contributors().isEmpty();
      }
    };
  }
}
