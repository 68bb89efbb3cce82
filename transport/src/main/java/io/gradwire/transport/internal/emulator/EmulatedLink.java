package io.gradwire.transport.internal.emulator;

import io.gradwire.transport.internal.LinkProfile;
import io.gradwire.transport.internal.TimerClock;
import java.io.UncheckedIOException;
import java.nio.file.Path;
import java.util.SplittableRandom;
import org.jspecify.annotations.Nullable;

/** The traffic shapers for both directions of one worker's emulated link. */
public record EmulatedLink(TrafficShaper up, TrafficShaper down) {
  /**
   * Creates the shapers. With a {@code file}, the bandwidth is shared with every worker on this
   * machine that names the same file.
   *
   * @throws UncheckedIOException if the file cannot be used
   */
  public static EmulatedLink of(
      LinkProfile link, @Nullable Path file, TimerClock clock, SplittableRandom random) {
    SharedLinkSlotScheduler shared = file == null ? null : new SharedLinkSlotScheduler(file);
    return new EmulatedLink(
        TrafficShaper.uplink(
            link, clock, shared == null ? LinkSlotScheduler.UNSHARED : shared.uplink()),
        TrafficShaper.downlink(
            link, clock, shared == null ? LinkSlotScheduler.UNSHARED : shared.downlink(), random));
  }
}
