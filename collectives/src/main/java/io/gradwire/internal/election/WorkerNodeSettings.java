package io.gradwire.internal.election;

import io.gradwire.internal.membership.AgreedGroupSettings;
import io.gradwire.internal.membership.NodeContact;
import io.gradwire.internal.settings.HostPort;
import java.util.List;
import java.util.Set;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/**
 * The settings of a worker's node.
 *
 * @param homeContact if this worker listens at the job's address, how the journal lists it; else
 *     null
 * @param memberKeys the keys of the current members
 */
public record WorkerNodeSettings(
    AgreedGroupSettings world,
    @Nullable HostPort homeContact,
    LastVoters lastVoters,
    Supplier<Set<String>> memberKeys) {
  /** Where rank 0 keeps the voters of its job, until it has seen that job end. */
  public interface LastVoters {
    List<NodeContact> read();

    void write(List<NodeContact> voters);

    /** Whether the worker that wrote them has closed normally since. */
    default boolean hasClosed() {
      return false;
    }
  }

  boolean isHome() {
    return homeContact != null;
  }
}
