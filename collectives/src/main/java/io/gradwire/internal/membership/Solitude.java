package io.gradwire.internal.membership;

import java.util.List;
import java.util.function.Supplier;

/** The membership of a group of one, which needs no coordinator. */
public final class Solitude implements Membership {
  private final Applicant self;
  private final Listener listener;
  private boolean admitted;

  private Solitude(Applicant self, Listener listener) {
    this.self = self;
    this.listener = listener;
  }

  public static Authority authority() {
    return (self, founder, listener) -> new Solitude(self, listener);
  }

  @Override
  public void tick(Supplier<Control.Progress> progress) {
    if (!admitted) {
      admitted = true;
      listener.admitted(new Roster(1, List.of(self)), Control.Lobby.EMPTY);
    }
  }

  @Override
  public void report(Control.Links links) {}

  @Override
  public void enter() {}

  @Override
  public void leave(boolean lingers) {}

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
  public String trouble() {
    return "";
  }

  @Override
  public void close() {}
}
