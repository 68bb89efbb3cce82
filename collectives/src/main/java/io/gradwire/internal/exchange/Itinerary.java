package io.gradwire.internal.exchange;

import static java.util.Objects.requireNonNull;

import io.gradwire.compress.internal.codec.Routing;
import java.util.ArrayList;
import java.util.Collection;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.stream.IntStream;

/**
 * The steps that one member performs in a {@link RoutedExchange}, computed from the routes and the topology alone.
 * <p>For each chunk, one member of each site is the aggregator. It merges the site's addends, is the only one to receive from other sites, and forwards what it receives within its site. So no data crosses between two sites twice. Without sites, every member is its own aggregator.
 * <p>A slot identifies an addend or a partial sum of a chunk. With N members, slot m is member m's addend, slot N + s is the sum of site s, and slot 2N is the total.
 */
final class Itinerary {
  private final Seating seating;
  private final int self;
  private final int home;
  private final List<Integer> neighbours;
  private final List<Stop> terms = new ArrayList<>();
  private final Map<Long, Stop> deliveries = new LinkedHashMap<>();

  Itinerary(Seating seating, List<Route> routes) {
    this.seating = seating;
    self = seating.self();
    home = seating.siteOf(self);
    neighbours = seating.membersOf(home).stream().filter(member -> member != self).toList();
    for (Route route : routes) {
      List<Stop> result = route.way() == Routing.UNMERGED ? passOn(route) : reduce(route);
      if (route.sink() == Route.ALL || route.sink() == self) {
        deliveries.put(route.piece(), follow(new Stop(route, Stop.DELIVERY, self)).madeOf(result));
      }
    }
  }

  /** Returns the steps that produce or receive an addend or a sum. */
  List<Stop> terms() {
    return terms;
  }

  /** Returns the steps that deliver a chunk, in route order. */
  Collection<Stop> deliveries() {
    return deliveries.values();
  }

  int slots() {
    return total() + 1;
  }

  int total() {
    return 2 * seating.members();
  }

  int sumOf(int site) {
    return seating.members() + site;
  }

  private Stop follow(Stop stop) {
    if (stop.route.after() >= 0) {
      stop.waitFor(requireNonNull(deliveries.get(stop.route.after())));
    }
    return stop;
  }

  private Stop add(Route route, int slot, int from) {
    Stop stop = new Stop(route, slot, from);
    terms.add(stop);
    return slot == self ? follow(stop) : stop;
  }

  private int owningSite(Route route) {
    return route.sink() == Route.ALL
        ? route.turn() % seating.sites()
        : seating.siteOf(route.sink());
  }

  private int hub(Route route, int site) {
    if (route.sink() != Route.ALL && site == owningSite(route)) {
      return route.sink();
    }
    // If the rotation modulo the number of sites picks the owning site, the quotient picks the
    // member.
    boolean picksSite = route.sink() == Route.ALL && route.way() == Routing.OWNERS;
    List<Integer> members = seating.membersOf(site);
    return members.get(route.turn() / (picksSite ? seating.sites() : 1) % members.size());
  }

  private List<Integer> otherHubs(Route route) {
    List<Integer> hubs = new ArrayList<>();
    for (int i = 1; i < seating.sites(); i++) {
      hubs.add(hub(route, (home + i) % seating.sites()));
    }
    return hubs;
  }

  private List<Stop> passOn(Route route) {
    if (route.sink() != Route.ALL) {
      Stop stop = add(route, route.source(), route.source());
      return List.of(route.sink() == self ? stop : stop.sendTo(List.of(route.sink())));
    }
    return route.source() != Route.ALL
        ? List.of(spread(route, route.source()))
        : IntStream.range(0, seating.members()).mapToObj(source -> spread(route, source)).toList();
  }

  private Stop spread(Route route, int source) {
    if (source == self) {
      return add(route, self, self).sendTo(otherHubs(route)).sendTo(neighbours);
    }
    return seating.siteOf(source) == home
        ? add(route, source, source)
        : fromAfar(route, source, source);
  }

  /** Plans the receipt of data that another site sends to our aggregator, which forwards it to the whole site. */
  private Stop fromAfar(Route route, int slot, int sender) {
    int hub = hub(route, home);
    return hub == self ? add(route, slot, sender).sendTo(neighbours) : add(route, slot, hub);
  }

  /** A site with one member sends that member's addend instead of a sum. */
  private int slotOf(int site) {
    List<Integer> members = seating.membersOf(site);
    return members.size() == 1 ? members.get(0) : sumOf(site);
  }

  private List<Stop> reduce(Route route) {
    boolean gathers = route.way() == Routing.GATHER;
    int hub = hub(route, home);
    int owner = hub(route, owningSite(route));
    if (hub != self) {
      add(route, self, self).sendTo(List.of(hub));
    } else if (!gathers && owner == self) {
      return own(route);
    } else if (!gathers) {
      homeSum(route).sendTo(List.of(owner));
    }
    if (!gathers) {
      return route.sink() == Route.ALL ? List.of(fromAfar(route, total(), owner)) : List.of();
    }
    List<Stop> sums = new ArrayList<>();
    for (int site = 0; site < seating.sites(); site++) {
      sums.add(
          site == home && hub == self
              ? homeSum(route).sendTo(otherHubs(route)).sendTo(neighbours)
              : fromAfar(route, slotOf(site), hub(route, site)));
    }
    return sums;
  }

  private List<Stop> homeTerms(Route route) {
    return seating.membersOf(home).stream().map(member -> add(route, member, member)).toList();
  }

  private Stop homeSum(Route route) {
    List<Stop> inputs = homeTerms(route);
    return inputs.size() == 1 ? inputs.get(0) : add(route, sumOf(home), self).madeOf(inputs);
  }

  /** The owner sums its own site's addends directly, which saves encoding a site sum. */
  private List<Stop> own(Route route) {
    List<Stop> inputs = new ArrayList<>();
    for (int site = 0; site < seating.sites(); site++) {
      inputs.addAll(
          site == home ? homeTerms(route) : List.of(add(route, slotOf(site), hub(route, site))));
    }
    return route.sink() == self
        ? inputs
        : List.of(
            add(route, total(), self).madeOf(inputs).sendTo(otherHubs(route)).sendTo(neighbours));
  }
}
