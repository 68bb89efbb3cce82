package io.gradwire.internal.membership;

import io.gradwire.GradwireException;
import io.gradwire.GroupLostException;
import io.gradwire.MismatchException;
import java.util.Locale;

/** Builds the exception that explains why a group did not form. */
public final class JoinFailure {
  private JoinFailure() {}

  /**
   * {@code lastRejection} describes a worker that was rejected, which was probably the missing one.
   * It is empty if none was.
   */
  public static GradwireException of(ProtocolConfig config, String cause, String lastRejection) {
    if (!lastRejection.isEmpty()) {
      return new MismatchException("the group did not form: " + cause + ", and " + lastRejection);
    }
    if (config.groupConfig().isSubgroup()) {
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
            config.isElastic() ? "at least" : "all",
            config.groupConfig().minMembers(),
            config.embedded() ? "MASTER_ADDR and MASTER_PORT" : "GRADWIRE_COORDINATOR"));
  }
}
