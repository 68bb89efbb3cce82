package io.gradwire.transport.internal.wan;

import io.gradwire.transport.internal.Link;
import java.io.UncheckedIOException;
import java.nio.file.Path;
import java.util.SplittableRandom;
import org.jspecify.annotations.Nullable;

/** The traffic shapers for both directions of one worker's emulated link. */
public record EmulatedLink(Shaper up, Shaper down) {
  /**
   * Creates the shapers. With a {@code file}, the bandwidth is shared with every worker on this machine that names the same file.
   * @throws UncheckedIOException if the file cannot be used
   */
  public static EmulatedLink of(
      Link link, @Nullable Path file, Clock clock, SplittableRandom random) {
    LinkFile shared = file == null ? null : new LinkFile(file);
    return new EmulatedLink(
        Shaper.uplink(link, clock, shared == null ? Timetable.PRIVATE : shared.uplink()),
        Shaper.downlink(
            link, clock, shared == null ? Timetable.PRIVATE : shared.downlink(), random));
  }
}
