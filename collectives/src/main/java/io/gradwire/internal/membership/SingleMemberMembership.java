package io.gradwire.internal.membership;

import java.util.List;
import java.util.function.Supplier;

/** The membership of a group of one, which needs no coordinator. */
public final class SingleMemberMembership implements Membership {
  private final MemberInfo self;
  private final Listener listener;
  private boolean admitted;

  private SingleMemberMembership(MemberInfo self, Listener listener) {
    this.self = self;
    this.listener = listener;
  }

  public static Factory factory() {
    return (self, mayFormGroup, listener) -> new SingleMemberMembership(self, listener);
  }

  @Override
  public void tick(Supplier<CoordinatorMessage.Progress> progress) {
    if (!admitted) {
      admitted = true;
      listener.onView(new MembershipView(1, List.of(self)), CoordinatorMessage.WaitingList.EMPTY);
    }
  }

  @Override
  public void report(CoordinatorMessage.LinkReport linkReport) {}

  @Override
  public void requestAdmission() {}

  @Override
  public void leave(boolean handsOver) {}

  @Override
  public boolean isReachable() {
    return true;
  }

  @Override
  public boolean isDown() {
    return false;
  }

  @Override
  public String status() {
    return "this is a world of one";
  }

  @Override
  public String lastRejection() {
    return "";
  }

  @Override
  public void close() {}
}
