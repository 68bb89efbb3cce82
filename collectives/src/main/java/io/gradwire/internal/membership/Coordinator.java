package io.gradwire.internal.membership;

import java.util.List;
import java.util.SortedMap;
import java.util.TreeMap;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/** Admits workers and issues the view. A state machine with no I/O, threads or clock. */
final class Coordinator {
  private static final int FIRST_VIEW = 1;

  /** A way to reach one worker. */
  interface Client {
    void tell(Control message);
  }

  private record Seat(Client client, Applicant applicant) {}

  private final int size;
  private final SortedMap<Integer, Seat> seats = new TreeMap<>();
  private boolean formed;
  private String trouble = "";
  private Control.@Nullable Refusal failure;

  Coordinator(int size) {
    this.size = size;
  }

  void applied(Client client, Control.Join join) {
    Applicant applicant = join.applicant();
    Seat holder = seats.get(applicant.rank());
    if (failure != null) {
      client.tell(failure);
    } else if (formed && holder == null) {
      client.tell(new Control.Busy());
    } else if (join.size() != size || applicant.rank() < 0 || applicant.rank() >= size) {
      Control.Refusal refusal =
          new Control.Refusal(
              "%s has WORLD_SIZE %d but rank 0 has %d; set the same one on all ranks"
                  .formatted(applicant, join.size(), size));
      client.tell(refusal);
      if (!formed) {
        failure = refusal;
        tellAll(refusal);
      }
    } else if (holder != null && holder.applicant.incarnation() != applicant.incarnation()) {
      String reason =
          "a worker at %s claims the place of %s; give each worker its own RANK"
              .formatted(applicant.address(), holder.applicant);
      client.tell(new Control.Refusal(reason));
      turnedAway(reason);
    } else if (formed) {
      // Each incarnation is admitted once.
      client.tell(new Control.Busy());
    } else {
      seats.put(applicant.rank(), new Seat(client, applicant));
      announce();
    }
  }

  /** A worker could not be admitted. It may be the one that the group waits for. */
  void turnedAway(String reason) {
    trouble = reason;
    announce();
  }

  /** A client's connection has ended. Before the group has formed, that frees its rank. */
  void left(Client client) {
    for (Seat seat : List.copyOf(seats.values())) {
      if (seat.client.equals(client)) {
        seats.remove(seat.applicant.rank());
        if (formed) {
          tellAll(new Control.Left(seat.applicant.rank()));
        }
        announce();
      }
    }
  }

  private void announce() {
    if (formed || failure != null) {
      return;
    }
    formed = seats.size() == size;
    tellAll(
        formed
            ? new Control.Welcome(
                new Roster(FIRST_VIEW, seats.values().stream().map(Seat::applicant).toList()))
            : new Control.Waiting(
                IntStream.range(0, size).filter(rank -> !seats.containsKey(rank)).boxed().toList(),
                trouble));
  }

  private void tellAll(Control message) {
    List.copyOf(seats.values()).forEach(seat -> seat.client.tell(message));
  }
}
