package io.gradwire.internal.exchange;

import io.gradwire.compress.internal.codec.CorruptTermException;

/** A member sent an addend that cannot be decoded. {@link Rounds} turns this into an error that names the member. */
final class BadTermException extends RuntimeException {
  final int member;

  BadTermException(int member, CorruptTermException cause) {
    super(cause.getMessage(), cause);
    this.member = member;
  }
}
