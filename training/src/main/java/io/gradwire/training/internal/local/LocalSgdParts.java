package io.gradwire.training.internal.local;

import io.gradwire.compress.Layout;
import io.gradwire.compress.internal.codec.LocalSgdSpec;
import io.gradwire.compress.internal.codec.PartView;
import io.gradwire.compress.internal.codec.sparse.SparseDeltaCodec;
import java.util.ArrayList;
import java.util.EnumMap;
import java.util.List;
import java.util.Map;

/**
 * Sorts a model's parts by how local updates treat them. The frozen ones are left out of {@link
 * #layout}, so that no array, round or checkpoint of local updates has room for them.
 */
public final class LocalSgdParts {

  /** How the changes of a group of parts travel. */
  enum Route {
    /** Straight into the residual of the {@link SparseDeltaCodec}. */
    SPARSE,
    /** Through the codec of a rule, which may keep a residual. Such a group has one part. */
    RULE,
    /** Exactly, or quantized at a density of 1. */
    WHOLE,
    /**
     * Exactly, keeping all progress and taking the plain mean. So the shared statistics are the
     * mean of the workers', and a variance stays positive.
     */
    STATISTIC
  }

  /** Parts of {@link #layout} that are updated together. */
  record Group(PartView parts, Route route) {}

  // These view the model's own weights.
  final PartView trained;
  final PartView unfrozen;
  final PartView frozen;

  final List<Group> groups = new ArrayList<>();
  private final Layout layout;

  public LocalSgdParts(LocalSgdSpec spec, Layout model) {
    trained = PartView.of(model, Layout.Kind.COMPRESSED, Layout.Kind.DENSE);
    unfrozen = PartView.of(model, Layout.Kind.COMPRESSED, Layout.Kind.DENSE, Layout.Kind.STATISTIC);
    frozen = PartView.of(model, Layout.Kind.FROZEN);
    layout = unfrozen.asLayout(Layout.Part::kind);
    Map<Route, List<Layout.Part>> byRoute = new EnumMap<>(Route.class);
    for (Layout.Part part : layout.parts()) {
      if (spec.hasRuleFor(part)) {
        groups.add(new Group(new PartView(List.of(part)), Route.RULE));
      } else {
        Route other = part.kind() == Layout.Kind.STATISTIC ? Route.STATISTIC : Route.WHOLE;
        byRoute
            .computeIfAbsent(spec.isSparse(part) ? Route.SPARSE : other, route -> new ArrayList<>())
            .add(part);
      }
    }
    byRoute.forEach((route, parts) -> groups.add(new Group(new PartView(parts), route)));
  }

  /** The parts that are not frozen. It describes the reducer's tensor, and the shared weights. */
  public Layout layout() {
    return layout;
  }
}
