package io.gradwire.transport.internal;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.time.Duration;
import org.jspecify.annotations.Nullable;

/**
 * What a transport is made from.
 *
 * @param job only transports of the same job connect; an empty name is that of an onlooker
 * @param peerTimeout how long a peer may send nothing at all
 * @param peers how many peers share this worker's memory for received messages
 * @param link the link to emulate, if any; in a site, the one to the outside
 */
public record TransportSettings(
    String job, Duration peerTimeout, int peers, @Nullable Link link, Site site) {
  /** The longest job name, in bytes of UTF-8. */
  public static final int MAX_JOB_BYTES = 200;

  /** The least window that a peer may announce. */
  public static final int MIN_WINDOW_BYTES = 1 << 20;

  /** Enough to fill 2.5 Gbit/s at 50 ms. Peers share the link, so they share this too. */
  private static final int ALL_WINDOWS_BYTES = 16 << 20;

  public TransportSettings {
    if (job.getBytes(UTF_8).length > MAX_JOB_BYTES) {
      throw new IllegalArgumentException(
          "the job's name is longer than " + MAX_JOB_BYTES + " bytes; shorten GRADWIRE_JOB");
    }
  }

  /** Those of a worker that names no site. */
  public TransportSettings(String job, Duration peerTimeout, int peers, @Nullable Link link) {
    this(job, peerTimeout, peers, link, Site.NONE);
  }

  /** How many bytes a peer may have sent that this worker has not consumed. */
  public int windowBytes() {
    return Math.max(MIN_WINDOW_BYTES, ALL_WINDOWS_BYTES / Math.max(1, peers));
  }
}
