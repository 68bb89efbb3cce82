package io.gradwire.training.internal.agreement;

import io.gradwire.compress.Tensor;
import io.gradwire.internal.exchange.CallSignature;
import io.gradwire.internal.group.GroupCommunicator;
import io.gradwire.internal.group.WorkerContext;
import java.util.List;
import java.util.SortedMap;

/** A {@link ReplicaGroup} whose workers talk to each other directly. */
public class CommunicatorReplicaGroup implements ReplicaGroup {
  private final GroupCommunicator world;

  protected CommunicatorReplicaGroup(GroupCommunicator world) {
    this.world = world;
  }

  public GroupCommunicator communicator() {
    return world;
  }

  @Override
  public WorkerContext workerContext() {
    return WorkerContext.of(world);
  }

  @Override
  public int rank() {
    return world.rank();
  }

  @Override
  public boolean isLeader() {
    return world.leader() == world.rank();
  }

  @Override
  public List<Integer> members() {
    return world.view().members();
  }

  @Override
  public SortedMap<Integer, byte[]> gather(CallSignature call, byte[] message) {
    return world.gather(call, message);
  }

  @Override
  public boolean broadcast(Tensor tensor, int root) {
    return !world.tryBroadcast(tensor, root).contributors().isEmpty();
  }
}
