package io.gradwire.internal.protocol;

import io.gradwire.internal.wire.RecordCodec;
import java.util.List;

/** The fields of a {@link BulkMessage}, which say what its payloads are. */
@SuppressWarnings("ArrayRecordComponent") // Never compared or changed.
sealed interface BulkHeader {
  RecordCodec<BulkHeader> CODEC =
      new RecordCodec<>(
          0,
          List.of(
              ForwardedResult.class,
              Manifest.class,
              Piece.class,
              Replay.class,
              Ticket.class,
              CallMismatch.class,
              TicketExpired.class,
              ResidualHandover.class,
              Failure.class));

  /** The result of a round that the receiver did not finish. The payloads are its parts. */
  record ForwardedResult(int view, byte[] result) implements BulkHeader {}

  /** Starts a snapshot. The lead donor sends the pieces that follow the extra donors' slices. */
  record Manifest(String model, byte[] signature, List<SnapshotSlice> slices, byte[] manifest)
      implements BulkHeader {}

  /** The payload is one piece of a snapshot. */
  record Piece(String model, int index) implements BulkHeader {}

  /** A result for a joiner to apply at a model's position. The payloads are its parts. */
  record Replay(String model, byte[] position, byte[] result) implements BulkHeader {}

  /** What a joiner needs to make the next call. The lead donor now waits for it. */
  record Ticket(long finishedRounds, int lastView, byte[] reducers) implements BulkHeader {}

  /** The signature of a call that has the same title as the joiner's but differs from it. */
  record CallMismatch(byte[] signature) implements BulkHeader {}

  /** The lead donor has stopped waiting for the joiner. */
  record TicketExpired() implements BulkHeader {}

  /** The payload is a checkpoint container with a leaver's residuals. */
  record ResidualHandover(String reducer, long leaverRounds) implements BulkHeader {}

  /** Why a donor cannot send what the joiner needs. */
  record Failure(String reason) implements BulkHeader {}
}
