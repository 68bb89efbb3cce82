package io.gradwire.training.internal.shard;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.Objects.requireNonNull;

import io.gradwire.GradwireException;
import io.gradwire.GroupLostException;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.internal.call.AllGather;
import io.gradwire.internal.exchange.CallSignature;
import io.gradwire.internal.group.GroupCommunicator;
import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.SortedMap;
import java.util.function.UnaryOperator;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * ZeRO++'s hpZ: a second copy of the decoded weights of this step's forward pass, sharded among the
 * workers of one site. The site has its own sub-group, so gathering for the backward pass waits for
 * no other site.
 */
final class SecondaryWeightShards implements AutoCloseable {
  private static final Logger LOG = LoggerFactory.getLogger(SecondaryWeightShards.class);

  private final WorkerWeightShards shards;
  private final ShardGroup site;
  private final Map<String, Tensor> ranges = new HashMap<>();

  private SecondaryWeightShards(WorkerWeightShards shards, ShardGroup site) {
    this.shards = shards;
    this.site = site;
    for (Layout.Part part : shards.layout().parts()) {
      ranges.put(part.name(), shards.allocate(site.ownRange(part.length()).length()));
    }
  }

  /**
   * Opens the sub-group of this worker's site. Returns null if all workers are in the same site, or
   * none names a site.
   */
  static @Nullable SecondaryWeightShards open(WorkerWeightShards shards) {
    ShardGroup shardGroup = shards.shardGroup();
    GroupCommunicator world = shardGroup.communicator();
    SortedMap<Integer, byte[]> sites =
        shardGroup.gather(
            CallSignature.of(shardGroup.title()), world.settings().site().getBytes(UTF_8));
    if (sites.values().stream().map(ByteBuffer::wrap).distinct().count() < 2) {
      return null;
    }
    List<Integer> siteRanks =
        world.settings().site().isEmpty()
            ? List.of(world.rank())
            : shardGroup.ranks().stream()
                .filter(rank -> Arrays.equals(sites.get(rank), sites.get(world.rank())))
                .toList();
    return new SecondaryWeightShards(shards, shardGroup.subgroup(siteRanks));
  }

  ShardGroup site() {
    return site;
  }

  private Tensor range(Layout.Part part) {
    return requireNonNull(ranges.get(part.name()));
  }

  void store(Layout.Part part, Tensor fullTensor) {
    shards.copy(site.ownRange(part.length()).in(fullTensor), range(part));
  }

  /** In an elastic job a loss leaves the tensor undefined, and the next round of all finds it. */
  void gather(Layout.Part part, Tensor fullTensor, UnaryOperator<CallSignature> facts) {
    try {
      site.run(
          new AllGather(
              site.communicator().context(), range(part), site.split(List.of(fullTensor))),
          facts);
    } catch (GroupLostException e) {
      if (!site.hasLostOwners()) {
        throw e;
      }
    }
  }

  void closeAfterLoss() {
    site.communicator().awaitAsyncCalls();
    try {
      site.communicator().close();
    } catch (GradwireException e) {
      LOG.debug("The site's old group has failed", e);
    }
  }

  @Override
  public void close() {
    boolean reported = site.hasFailed();
    try {
      site.communicator().close();
    } catch (GradwireException e) {
      if (!reported) {
        throw e;
      }
    }
  }
}
