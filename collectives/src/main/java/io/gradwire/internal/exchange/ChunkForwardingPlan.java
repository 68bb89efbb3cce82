package io.gradwire.internal.exchange;

import static java.util.Objects.requireNonNull;

import io.gradwire.compress.internal.codec.ExchangePattern;
import java.util.ArrayList;
import java.util.Collection;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.stream.IntStream;

/**
 * The steps that one member performs in a {@link RoutedChunkExchange}, computed from the routes and
 * the topology alone.
 *
 * <p>For each chunk, one member of each site is the aggregator. It merges the site's addends, is
 * the only one to receive from other sites, and forwards what it receives within its site. So no
 * data crosses between two sites twice. Without sites, every member is its own aggregator.
 *
 * <p>A slot identifies an addend or a partial sum of a chunk. With N members, slot m is member m's
 * addend, slot N + s is the sum of site s, and slot 2N is the total.
 */
final class ChunkForwardingPlan {
  private final GroupTopology topology;
  private final int self;
  private final int ownSite;
  private final List<Integer> sitePeers;
  private final List<ChunkForwardingStep> addendSteps = new ArrayList<>();
  private final Map<Long, ChunkForwardingStep> deliveries = new LinkedHashMap<>();

  ChunkForwardingPlan(GroupTopology topology, List<ChunkRoute> routes) {
    this.topology = topology;
    self = topology.self();
    ownSite = topology.siteOf(self);
    sitePeers = topology.membersOf(ownSite).stream().filter(member -> member != self).toList();
    for (ChunkRoute route : routes) {
      List<ChunkForwardingStep> result =
          route.routing() == ExchangePattern.UNMERGED ? planUnmerged(route) : planReduce(route);
      if (route.destination() == ChunkRoute.ALL || route.destination() == self) {
        deliveries.put(
            route.chunk(),
            addDependency(new ChunkForwardingStep(route, ChunkForwardingStep.DELIVERY, self))
                .withInputs(result));
      }
    }
  }

  /** Returns the steps that produce or receive an addend or a sum. */
  List<ChunkForwardingStep> addendSteps() {
    return addendSteps;
  }

  /** Returns the steps that deliver a chunk, in route order. */
  Collection<ChunkForwardingStep> deliveries() {
    return deliveries.values();
  }

  int slotCount() {
    return totalSlot() + 1;
  }

  int totalSlot() {
    return 2 * topology.memberCount();
  }

  int siteSumSlot(int site) {
    return topology.memberCount() + site;
  }

  private ChunkForwardingStep addDependency(ChunkForwardingStep step) {
    if (step.route.dependsOn() >= 0) {
      step.waitFor(requireNonNull(deliveries.get(step.route.dependsOn())));
    }
    return step;
  }

  private ChunkForwardingStep addStep(ChunkRoute route, int slot, int from) {
    ChunkForwardingStep step = new ChunkForwardingStep(route, slot, from);
    addendSteps.add(step);
    return slot == self ? addDependency(step) : step;
  }

  private int owningSite(ChunkRoute route) {
    return route.destination() == ChunkRoute.ALL
        ? route.rotation() % topology.siteCount()
        : topology.siteOf(route.destination());
  }

  private int aggregator(ChunkRoute route, int site) {
    if (route.destination() != ChunkRoute.ALL && site == owningSite(route)) {
      return route.destination();
    }
    // If the rotation modulo the number of sites picks the owning site, the quotient picks the
    // member.
    boolean picksSite =
        route.destination() == ChunkRoute.ALL && route.routing() == ExchangePattern.OWNERS;
    List<Integer> members = topology.membersOf(site);
    return members.get(route.rotation() / (picksSite ? topology.siteCount() : 1) % members.size());
  }

  private List<Integer> otherAggregators(ChunkRoute route) {
    List<Integer> aggregators = new ArrayList<>();
    for (int i = 1; i < topology.siteCount(); i++) {
      aggregators.add(aggregator(route, (ownSite + i) % topology.siteCount()));
    }
    return aggregators;
  }

  private List<ChunkForwardingStep> planUnmerged(ChunkRoute route) {
    if (route.destination() != ChunkRoute.ALL) {
      ChunkForwardingStep step = addStep(route, route.source(), route.source());
      return List.of(
          route.destination() == self ? step : step.sendTo(List.of(route.destination())));
    }
    return route.source() != ChunkRoute.ALL
        ? List.of(planSendToAll(route, route.source()))
        : IntStream.range(0, topology.memberCount())
            .mapToObj(source -> planSendToAll(route, source))
            .toList();
  }

  private ChunkForwardingStep planSendToAll(ChunkRoute route, int source) {
    if (source == self) {
      return addStep(route, self, self).sendTo(otherAggregators(route)).sendTo(sitePeers);
    }
    return topology.siteOf(source) == ownSite
        ? addStep(route, source, source)
        : planSiteReceive(route, source, source);
  }

  /**
   * Plans the receipt of data that another site sends to our aggregator, which forwards it to the
   * whole site.
   */
  private ChunkForwardingStep planSiteReceive(ChunkRoute route, int slot, int sender) {
    int aggregator = aggregator(route, ownSite);
    return aggregator == self
        ? addStep(route, slot, sender).sendTo(sitePeers)
        : addStep(route, slot, aggregator);
  }

  /** A site with one member sends that member's addend instead of a sum. */
  private int siteOutputSlot(int site) {
    List<Integer> members = topology.membersOf(site);
    return members.size() == 1 ? members.get(0) : siteSumSlot(site);
  }

  private List<ChunkForwardingStep> planReduce(ChunkRoute route) {
    boolean gathers = route.routing() == ExchangePattern.GATHER;
    int aggregator = aggregator(route, ownSite);
    int owner = aggregator(route, owningSite(route));
    if (aggregator != self) {
      addStep(route, self, self).sendTo(List.of(aggregator));
    } else if (!gathers && owner == self) {
      return planAsOwner(route);
    } else if (!gathers) {
      planSiteSum(route).sendTo(List.of(owner));
    }
    if (!gathers) {
      return route.destination() == ChunkRoute.ALL
          ? List.of(planSiteReceive(route, totalSlot(), owner))
          : List.of();
    }
    List<ChunkForwardingStep> sums = new ArrayList<>();
    for (int site = 0; site < topology.siteCount(); site++) {
      sums.add(
          site == ownSite && aggregator == self
              ? planSiteSum(route).sendTo(otherAggregators(route)).sendTo(sitePeers)
              : planSiteReceive(route, siteOutputSlot(site), aggregator(route, site)));
    }
    return sums;
  }

  private List<ChunkForwardingStep> planSiteAddends(ChunkRoute route) {
    return topology.membersOf(ownSite).stream()
        .map(member -> addStep(route, member, member))
        .toList();
  }

  private ChunkForwardingStep planSiteSum(ChunkRoute route) {
    List<ChunkForwardingStep> inputs = planSiteAddends(route);
    return inputs.size() == 1
        ? inputs.get(0)
        : addStep(route, siteSumSlot(ownSite), self).withInputs(inputs);
  }

  /** The owner sums its own site's addends directly, which saves encoding a site sum. */
  private List<ChunkForwardingStep> planAsOwner(ChunkRoute route) {
    List<ChunkForwardingStep> inputs = new ArrayList<>();
    for (int site = 0; site < topology.siteCount(); site++) {
      inputs.addAll(
          site == ownSite
              ? planSiteAddends(route)
              : List.of(addStep(route, siteOutputSlot(site), aggregator(route, site))));
    }
    return route.destination() == self
        ? inputs
        : List.of(
            addStep(route, totalSlot(), self)
                .withInputs(inputs)
                .sendTo(otherAggregators(route))
                .sendTo(sitePeers));
  }
}
