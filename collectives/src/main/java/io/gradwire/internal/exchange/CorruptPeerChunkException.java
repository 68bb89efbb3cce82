package io.gradwire.internal.exchange;

import io.gradwire.compress.internal.codec.CorruptAddendException;

/**
 * A member sent an addend that cannot be decoded. {@link RoundRunner} turns this into an error that
 * names the member.
 */
final class CorruptPeerChunkException extends RuntimeException {
  final int member;

  CorruptPeerChunkException(int member, CorruptAddendException cause) {
    super(cause.getMessage(), cause);
    this.member = member;
  }
}
