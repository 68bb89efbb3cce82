package io.gradwire.transport.internal;

import java.util.List;

/**
 * The streams of a {@link Connection}, from the highest priority to the lowest. Each stream
 * delivers its messages in order and has its own flow-control window. Messages on different streams
 * may overtake each other in either direction.
 */
public enum StreamId {
  /** Rounds, control messages, and all traffic of a protocol that needs only one stream. */
  MAIN(0),
  /** The tensors that one member sends to another outside the rounds. */
  SENDS(1),
  /** The state that another worker needs: snapshots, replayed results and residuals. */
  STATE(2);

  /** All streams, in the order of their codes. */
  public static final List<StreamId> ALL = List.of(values());

  /** Identifies the stream on the wire. */
  public final int code;

  StreamId(int code) {
    this.code = code;
  }
}
