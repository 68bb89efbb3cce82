package io.gradwire.internal.exchange;

import io.gradwire.compress.internal.codec.CorruptTermException;

/** A member has sent a term that does not decode. */
final class BadTermException extends RuntimeException {
  final int member;

  BadTermException(int member, CorruptTermException cause) {
    super(cause.getMessage(), cause);
    this.member = member;
  }
}
