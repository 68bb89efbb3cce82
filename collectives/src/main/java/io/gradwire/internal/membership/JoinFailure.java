package io.gradwire.internal.membership;

import io.gradwire.GradwireException;
import io.gradwire.GroupLostException;
import io.gradwire.MismatchException;
import java.util.Locale;

/** Builds the exception that explains why a group did not form. */
public final class JoinFailure {
  private JoinFailure() {}

  /** {@code trouble} describes a worker that was rejected, which was probably the missing one. It is empty if none was. */
  public static GradwireException of(Charter charter, String cause, String trouble) {
    if (!trouble.isEmpty()) {
      return new MismatchException("the group did not form: " + cause + ", and " + trouble);
    }
    if (charter.terms().isSubgroup()) {
      return new GroupLostException(
          "the group did not form: "
              + cause
              + "; open it on every rank in its list, in the same order as their other groups, or"
              + " raise GRADWIRE_JOIN_TIMEOUT");
    }
    return new GroupLostException(
        String.format(
            Locale.ROOT,
            "the group did not form: %s; start %s %d ranks with the same %s, or raise"
                + " GRADWIRE_JOIN_TIMEOUT",
            cause,
            charter.isElastic() ? "at least" : "all",
            charter.terms().minMembers(),
            charter.embedded() ? "MASTER_ADDR and MASTER_PORT" : "GRADWIRE_COORDINATOR"));
  }
}
