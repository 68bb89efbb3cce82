package io.gradwire.training.internal.pipeline;

import io.gradwire.GradwireException;
import io.gradwire.GroupLostException;
import io.gradwire.MismatchException;
import io.gradwire.internal.group.Member;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.IntStream;

/** The three sub-groups of a pipeline worker. They belong to the pipeline, so that a failing stage can abort them, which ends every wait for that stage, and leave the user's communicator intact. */
final class Groups implements AutoCloseable {
  private static final int MAX_CAUSE_CHARS = 1000;

  private final List<Member> open = new ArrayList<>();
  private final Place place;

  /** Every worker, for activations and checkpoints. */
  final Member all;

  /** This replica's stages, ranked by stage. */
  final Member chain;

  /** This stage's replicas. */
  final Member twins;

  /** The name must not have been used in this world, since a group that has failed stays failed. */
  Groups(Member world, Place place, String name) {
    this.place = place;
    try {
      all = open(world, name, IntStream.range(0, world.size()).boxed().toList());
      chain = open(world, name + ".replica" + place.replica(), place.chain());
      twins = open(world, name + ".stage" + place.stage(), place.twins());
    } catch (RuntimeException | Error e) {
      abandon(e);
      open.forEach(Member::close);
      throw e;
    }
  }

  private Member open(Member world, String name, List<Integer> ranks) {
    Member group = world.group(name, ranks);
    open.add(group);
    return group;
  }

  boolean areIntact() {
    return open.stream().allMatch(Member::isIntact);
  }

  /** Fails all three groups, so that workers that wait for this one learn the cause at once. */
  void abandon(Throwable cause) {
    String text =
        cause instanceof GradwireException
            ? String.valueOf(cause.getMessage())
            : place + " failed with " + cause;
    String brief = text.substring(0, Math.min(text.length(), MAX_CAUSE_CHARS));
    for (Member group : open) {
      group.abandon(
          cause instanceof MismatchException
              ? new MismatchException(brief)
              : new GroupLostException(brief));
    }
  }

  @Override
  public void close() {
    open.forEach(Member::close);
  }
}
