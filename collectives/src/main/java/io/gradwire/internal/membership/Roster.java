package io.gradwire.internal.membership;

import java.util.List;

/** A view, with the address of each member. Members are in the order of their ranks. */
public record Roster(int view, List<Applicant> members) {
  public Roster {
    members = List.copyOf(members);
  }

  public List<Integer> ranks() {
    return members.stream().map(Applicant::rank).toList();
  }
}
